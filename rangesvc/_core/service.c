/* The slow paths are in Python. These calls keep their failures out of the user's program. */
#include "core.h"

PyObject *service, *find_task_spans;

static int raise_again(void *error) {
    Thread *thread = thread_get();
    if (thread && thread->busy && Py_AddPendingCall(raise_again, error) == 0) {
        return 0; /* it would cut another backend's call short */
    }
    PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DECREF(error);
    return -1;
}

static PyObject *take_error(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) {
        PyException_SetTraceback(error, traceback);
    }
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

COLD void contain_error(PyObject *culprit) {
    if (!PyErr_Occurred()) {
        return;
    }
    PyObject *error = take_error();
    PyObject *verdict = service ? PyObject_CallMethod(service, "absorb", "OO", culprit, error) : NULL;
    if (!verdict && service && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        Py_SETREF(error, take_error());
        verdict = Py_NewRef(Py_False);
    }
    PyErr_Clear();
    /* A signal handler's exception belongs to the program: raise it once the books are straight. */
    if (verdict != Py_False || Py_AddPendingCall(raise_again, error) < 0) {
        Py_DECREF(error);
    }
    Py_XDECREF(verdict);
}

void report_misuse(Thread *thread, const char *kind, Scope *scope) {
    PyObject *mark = PyObject_CallMethod(service, "misuse", "sO", kind, scope);
    if (!mark) {
        contain_error(Py_None);
        return;
    }
    if (Py_IS_TYPE(mark, &ScopeType)) {
        route_mark(thread, (Scope *)mark);
    }
    Py_DECREF(mark);
}
