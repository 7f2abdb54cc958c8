/* A signal handler can raise at the first instruction of any Python function, before its `try` begins. So
 * clean-up that must happen starts here, in C. */
#include "core.h"

#include <signal.h>

PyObject *take_error(void) {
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

PyObject *restore_error(PyObject *error) {
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
    return NULL;
}

/* The program's exception, kept until the books are straight. Only the main thread has any. */
_Atomic(PyObject *) postponed;
static _Atomic(Thread *) postponed_on;

static int raise_postponed(void *unused) {
    Thread *thread = thread_get();
    if (thread && thread->busy && RELAXED(postponed) && Py_AddPendingCall(raise_postponed, NULL) == 0) {
        return 0; /* it would cut another backend's call short */
    }
    PyObject *error = atomic_exchange(&postponed, NULL);
    if (error) {
        restore_error(error);
    }
    return error ? -1 : 0;
}

void interruption_postpone(PyObject *error) {
    atomic_store(&postponed_on, thread_get());
    Py_XDECREF(atomic_exchange(&postponed, Py_NewRef(error)));
    Py_AddPendingCall(raise_postponed, NULL);
}

/* Python runs pending calls only after the next call, and the body's first call may never return. */
COLD PyObject *interruption_at_enter(Scope *scope, ScopeMethod leave) {
    Thread *thread = thread_get();
    bool is_due = thread && thread == RELAXED(postponed_on) && !thread->busy;
    PyObject *error = is_due ? atomic_exchange(&postponed, NULL) : NULL;
    if (!error) {
        return Py_NewRef(scope);
    }
    Py_XDECREF(leave(scope));
    return restore_error(error);
}

static PyObject *call_in_turn(PyObject *functions, PyObject *const *args, Py_ssize_t count) {
    if (!count) {
        return PyErr_Format(PyExc_TypeError, "the method needs its object");
    }
    PyObject *first_error = NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(functions); i++) {
        PyObject *function = PyTuple_GET_ITEM(functions, i), *result = NULL;
        for (int tries = PyFunction_Check(function) ? 2 : 1; tries && !result; tries--) {
            if (!(result = PyObject_CallOneArg(function, args[0])) && !first_error) {
                first_error = take_error();
            }
            PyErr_Clear();
        }
        Py_XDECREF(result);
    }
    return first_error ? restore_error(first_error) : Py_NewRef(Py_None);
}

static PyObject *in_turn(PyObject *module, PyObject *functions) {
    static PyMethodDef definition = {"in_turn", (PyCFunction)(void (*)(void))call_in_turn, METH_FASTCALL, NULL};
    PyObject *function = PyCFunction_New(&definition, functions);
    PyObject *method = function ? PyInstanceMethod_New(function) : NULL;
    Py_XDECREF(function);
    return method;
}

static PyObject *swap_handler(PyObject *module, PyObject *args) {
    PyObject *setter, *handler;
    int number;
    struct sigaction native;
    if (!PyArg_ParseTuple(args, "OiO", &setter, &number, &handler)) {
        return NULL;
    }
    if (sigaction(number, NULL, &native) < 0) {
        return PyErr_SetFromErrno(PyExc_OSError);
    }
    PyObject *before = PyObject_CallFunction(setter, "iO", number, handler);
    if (before) {
        sigaction(number, &native, NULL);
    }
    return before;
}

/* Iterates a generator, and closes it when dropped. Python would too, but would then print a handler's
 * exception and go on. */
typedef struct {
    PyObject_HEAD
    PyObject *generator;
} Closing;

static PyObject *closing_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *generator;
    Closing *closing = PyArg_ParseTuple(args, "O!", &PyGen_Type, &generator) ? (Closing *)type->tp_alloc(type, 0) : NULL;
    if (closing) {
        closing->generator = Py_NewRef(generator);
    }
    return (PyObject *)closing;
}

static PyObject *closing_next(Closing *closing) { return PyIter_Next(closing->generator); }

static PyObject *closing_generator(Closing *closing, void *unused) { return Py_NewRef(closing->generator); }

static int closing_traverse(Closing *closing, visitproc visit, void *arg) {
    Py_VISIT(closing->generator);
    return 0;
}

static void closing_dealloc(Closing *closing) {
    PyObject_GC_UnTrack(closing);
    PyObject *unwinding = take_error();
    if (Py_REFCNT(closing->generator) == 1) {
        if (unwinding && !PyErr_GivenExceptionMatches(unwinding, PyExc_GeneratorExit)) {
            /* The argument tells this from a `break`. */
            Py_XDECREF(PyObject_CallMethod(closing->generator, "throw", "N",
                                           PyObject_CallOneArg(PyExc_GeneratorExit, Py_True)));
            if (PyErr_ExceptionMatches(PyExc_GeneratorExit)) PyErr_Clear();
        } else {
            Py_XDECREF(PyObject_CallMethod(closing->generator, "close", NULL));
        }
        contain_error(Py_None);
    }
    Py_DECREF(closing->generator);
    if (unwinding) {
        restore_error(unwinding);
    }
    Py_TYPE(closing)->tp_free(closing);
}

static PyGetSetDef closing_getters[] = {{"_generator", (getter)closing_generator}, {NULL}};

static PyTypeObject ClosingType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.Closing",
    .tp_basicsize = sizeof(Closing),
    .tp_new = closing_new,
    .tp_dealloc = (destructor)closing_dealloc,
    .tp_traverse = (traverseproc)closing_traverse,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)closing_next,
    .tp_getset = closing_getters,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
};

static PyMethodDef functions[] = {
    {"in_turn", in_turn, METH_VARARGS,
     "A method that passes its object to each function, whatever the others raise, and then raises the first\n"
     "exception. A Python function that raises is called once more, so it must be safe to repeat."},
    {"swap_handler", swap_handler, METH_VARARGS,
     "Call setter(number, handler), but keep the native handler and its flags, which `signal.signal` resets."},
    {NULL},
};

int interruption_add_to_module(PyObject *module) {
    return PyModule_AddType(module, &ClosingType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
