#include "thread_name.h"

#include <stdbool.h>

enum { MAX_THREAD_NAME = 256 };

/* Reads the attribute behind `Thread.name`, since the property would run Python code. */
PyObject *python_thread_name(PyObject *threads) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *ident = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    PyObject *key = PyUnicode_InternFromString("_name");
    /* Ask first: making a KeyError could start the collector, and so run a finalizer. */
    bool known = ident && key && PyDict_Contains(threads, ident) == 1;
    PyObject *thread = known ? PyObject_GetItem(threads, ident) : NULL;
    PyObject *name = thread ? PyObject_GenericGetAttr(thread, key) : NULL;
    PyObject *cut = name && PyUnicode_Check(name) ? PyUnicode_Substring(name, 0, MAX_THREAD_NAME) : NULL;
    PyObject *encoded = cut ? PyUnicode_AsEncodedString(cut, "utf-8", "replace") : NULL;
    PyObject *used[] = {ident, key, thread, name, cut};
    for (size_t i = 0; i < sizeof used / sizeof *used; i++) Py_XDECREF(used[i]);
    PyErr_Restore(type, value, traceback);
    return encoded;
}
