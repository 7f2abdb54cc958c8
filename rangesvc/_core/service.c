/* The slow paths are in Python. These calls keep their failures out of the user's program.
 *
 * The core is one for the process, but each interpreter that imports rangesvc has its own Python side. One of
 * them, the owner, chooses the backends: the main interpreter, or until it connects, the first that came. */
#include "core.h"

#define SERVICE_KEY "rangesvc.service"
#define NOBODY -1

PyObject *find_task_spans;
static PyObject *owners_service; /* never released */
static _Atomic int64_t owner = NOBODY;

static bool is_owner(void) { return PyInterpreterState_GetID(PyInterpreterState_Get()) == RELAXED(owner); }

PyObject *current_service(void) {
    PyObject *own = is_owner() ? NULL : PyInterpreterState_GetDict(PyInterpreterState_Get());
    own = own ? PyDict_GetItemString(own, SERVICE_KEY) : NULL;
    return own ? own : owners_service;
}

static void change_owner(int64_t id) {
    if (atomic_exchange(&owner, id) != NOBODY) {
        route_after_fork(); /* as after a fork, the backends in use are another's */
        Py_DECREF(route_set_collecting(NULL, Py_True));
    }
}

PyObject *service_connect(PyObject *module, PyObject *args) {
    PyObject *callbacks, *finder;
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    PyObject *own = PyInterpreterState_GetDict(interpreter);
    if (!own) {
        return PyErr_NoMemory();
    }
    if (!PyArg_ParseTuple(args, "OO", &callbacks, &finder) || PyDict_SetItemString(own, SERVICE_KEY, callbacks) < 0) {
        return NULL;
    }
    if (RELAXED(owner) == NOBODY || interpreter == PyInterpreterState_Main()) {
        change_owner(PyInterpreterState_GetID(interpreter));
        owners_service = Py_NewRef(callbacks);
        find_task_spans = Py_NewRef(finder);
    }
    Py_RETURN_NONE;
}

PyObject *service_disconnect(PyObject *module, PyObject *unused) {
    if (is_owner() && PyInterpreterState_Get() != PyInterpreterState_Main()) {
        change_owner(NOBODY);
    }
    Py_RETURN_NONE;
}

PyObject *service_is_owner(PyObject *module, PyObject *unused) { return PyBool_FromLong(is_owner()); }

COLD void contain_error(PyObject *culprit) {
    /* A handler can interrupt `absorb` too. Then its exception is the one to judge. */
    for (int tries = 0; tries < 4 && PyErr_Occurred(); tries++) {
        PyObject *error = take_error();
        PyObject *programs = service ? PyObject_CallMethod(service, "absorb", "OO", culprit, error) : NULL;
        if (programs && PyExceptionInstance_Check(programs)) {
            interruption_postpone(programs);
        }
        Py_XDECREF(programs);
        Py_DECREF(error);
    }
    PyErr_Clear();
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
