/* An interpreter that is linked with a sanitizer's runtime, which has to be loaded first.
 * LD_PRELOAD would do that too, but would reach every compiler and shell that the tests start. */
#include <Python.h>

int main(int argc, char **argv) { return Py_BytesMain(argc, argv); }
