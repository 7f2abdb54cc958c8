/* A finaliser or a signal handler can run in the middle of a call to a user's backend, which may hold a lock.
 * So that thread's further calls to such backends wait in a queue until the first returns. */
#include "sink.h"

typedef struct {
    PyObject_HEAD
    PyObject *backend, *function, *arguments;
    PyObject *begun;  /* for an end, the range's handle; otherwise NULL */
    PyObject *result; /* NULL until the call has succeeded */
    int lateness;
} Postponed;

static bool is_postponed(PyObject *object) { return object && Py_IS_TYPE(object, &PostponedType); }

/* A postponed `prepare` stands for the arguments that it gave, and a postponed beginning for its handle. */
static PyObject *run(Postponed *call) {
    PyObject *arguments = call->arguments, *first = PyTuple_GET_SIZE(arguments) ? PyTuple_GET_ITEM(arguments, 0) : NULL;
    if (is_postponed(first)) {
        arguments = ((Postponed *)first)->result;
        if (!arguments || !PyTuple_Check(arguments)) {
            return NULL;
        }
    }
    if (!call->begun) {
        return PyObject_Call(call->function, arguments, NULL);
    }
    PyObject *all[] = {is_postponed(first) ? PyTuple_GET_ITEM(arguments, PyTuple_GET_SIZE(arguments) - 1) : first,
                       is_postponed(call->begun) ? ((Postponed *)call->begun)->result : call->begun};
    return all[1] ? PyObject_Vectorcall(call->function, all, PyTuple_GET_SIZE(call->arguments), NULL) : NULL;
}

COLD static void catch_up(Thread *thread) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    thread->busy++;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(thread->postponed); i++) {
        Postponed *call = (Postponed *)PyList_GET_ITEM(thread->postponed, i);
        thread->calling = call->backend;
        thread->lateness = call->lateness;
        call->result = run(call);
        contain_error(call->backend);
    }
    thread->calling = NULL;
    thread->lateness = 0;
    Py_CLEAR(thread->postponed);
    thread->busy--;
    PyErr_Restore(type, error, traceback);
}

COLD static PyObject *postpone(Thread *thread, PyObject *backend, PyObject *function, PyObject *const *arguments,
                               Py_ssize_t count, PyObject *begun) {
    PyObject *packed = PyTuple_New(count), *queue = packed ? PyList_New(0) : NULL;
    Postponed *call = queue ? PyObject_New(Postponed, &PostponedType) : NULL;
    if (call) {
        for (Py_ssize_t i = 0; i < count; i++) {
            PyTuple_SET_ITEM(packed, i, Py_NewRef(arguments[i]));
        }
        call->backend = Py_NewRef(backend);
        call->function = Py_NewRef(function);
        call->arguments = Py_NewRef(packed);
        call->begun = Py_XNewRef(begun);
        call->result = NULL;
        call->lateness = thread->lateness + 1;
        if (!thread->postponed) { /* asked only now: allocating may have run a finaliser */
            thread->postponed = Py_NewRef(queue);
        }
        if (PyList_Append(thread->postponed, (PyObject *)call) < 0) {
            Py_CLEAR(call);
        }
    }
    Py_XDECREF(packed);
    Py_XDECREF(queue);
    return (PyObject *)call;
}

PyObject *call_when_free(PyObject *backend, PyObject *function, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *begun) {
    Thread *thread = thread_get();
    if (!thread) {
        return PyErr_NoMemory();
    }
    PyObject *result;
    if (thread->calling || is_postponed(begun) || (count && is_postponed(arguments[0]))) {
        result = postpone(thread, backend, function, arguments, count, begun);
    } else {
        thread->calling = backend;
        result = PyObject_Vectorcall(function, arguments, count, NULL);
        thread->calling = NULL;
    }
    if (thread->postponed && !thread->calling) {
        catch_up(thread);
    }
    return result;
}

/* For Python: `call_when_free(backend, function, *arguments)`. A call that must wait gives its stand-in in a tuple. */
PyObject *postponed_call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count < 2) {
        return PyErr_Format(PyExc_TypeError, "expected a backend and a function");
    }
    PyObject *result = call_when_free(args[0], args[1], args + 2, count - 2, NULL);
    if (is_postponed(result)) {
        Py_SETREF(result, PyTuple_Pack(1, result));
    }
    return result;
}

static void postponed_dealloc(Postponed *call) {
    Py_DECREF(call->backend);
    Py_DECREF(call->function);
    Py_DECREF(call->arguments);
    Py_XDECREF(call->begun);
    Py_XDECREF(call->result);
    PyObject_Free(call);
}

PyTypeObject PostponedType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.Postponed",
    .tp_basicsize = sizeof(Postponed),
    .tp_dealloc = (destructor)postponed_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};
