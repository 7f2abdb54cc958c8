/* Python has no public way to ask this, so it is the only file that reads the interpreter's own state. */
#include <patchlevel.h>
#include <stdbool.h>

#if PY_VERSION_HEX < 0x030C0000
#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <internal/pycore_interp.h>

bool may_be_inside_allocation(void) { return PyInterpreterState_Get()->gc.collecting; }
#else
bool may_be_inside_allocation(void) { return false; } /* the collector runs only between bytecodes */
#endif
