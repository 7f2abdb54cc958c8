#ifndef RANGESVC_THREAD_NAME_H
#define RANGESVC_THREAD_NAME_H

#include <Python.h>

/* This thread's name in UTF-8 as new bytes, or NULL. `threads` is `threading._active`. Runs no Python, and
 * leaves any exception as it was. */
PyObject *python_thread_name(PyObject *threads);

#endif
