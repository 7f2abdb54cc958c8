/* `with` binds __enter__ and __exit__ each time, and CPython's bound methods cost more than a whole range.
 * These do the same job without the garbage collector, and under the GIL without the allocator. */
#include "core.h"

#include <stddef.h>

/* In these versions a signal's handler can raise where `with` has called __enter__ but will not call __exit__.
 * The bound __exit__ is then dropped unused while the exception unwinds, and ends the range itself. */
#define WITH_HAS_GAPS (PY_VERSION_HEX < 0x030B0000 || PY_VERSION_HEX >= 0x030E0000)

typedef struct Binding {
    PyObject_HEAD
    vectorcallfunc call;
    ScopeMethod method;
    bool is_unused_exit;
    union {
        Scope *scope;
        struct Binding *next_spare;
    };
} Binding;

static PyTypeObject BoundType;
static Binding *spares;

static PyObject *call_bound(PyObject *bound, PyObject *const *args, size_t count, PyObject *keywords) {
    if (WITH_HAS_GAPS && ((Binding *)bound)->is_unused_exit) {
        ((Binding *)bound)->is_unused_exit = false;
    }
    return ((Binding *)bound)->method(((Binding *)bound)->scope);
}

static PyObject *call_unbound(PyObject *unbound, PyObject *const *args, size_t count, PyObject *keywords) {
    if (!PyVectorcall_NARGS(count) || !Py_IS_TYPE(args[0], &ScopeType)) {
        return PyErr_Format(PyExc_TypeError, "expected what annotate() returns");
    }
    return ((Binding *)unbound)->method((Scope *)args[0]);
}

static PyObject *bind(PyObject *unbound, PyObject *scope, PyObject *type) {
    if (!scope || !Py_IS_TYPE(scope, &ScopeType)) {
        return Py_NewRef(unbound);
    }
    Binding *bound = spares;
    if (bound) {
        spares = bound->next_spare;
        Py_SET_REFCNT(bound, 1);
    } else if (!(bound = PyObject_New(Binding, &BoundType))) {
        return NULL;
    }
    bound->call = call_bound;
    bound->is_unused_exit = WITH_HAS_GAPS && ((Binding *)unbound)->is_unused_exit;
    bound->method = ((Binding *)unbound)->method;
    bound->scope = (Scope *)Py_NewRef(scope);
    return (PyObject *)bound;
}

static void bound_dealloc(Binding *bound) {
    if (WITH_HAS_GAPS && bound->is_unused_exit && PyErr_Occurred()) {
        PyObject *unwinding = take_error();
        Py_XDECREF(bound->method(bound->scope));
        restore_error(unwinding);
    }
    Py_DECREF(bound->scope);
    if (REUSE_OBJECTS) {
        bound->next_spare = spares;
        spares = bound;
    } else {
        PyObject_Free(bound);
    }
}

static PyTypeObject BoundType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.BoundMethod",
    .tp_basicsize = sizeof(Binding),
    .tp_dealloc = (destructor)bound_dealloc,
    .tp_vectorcall_offset = offsetof(Binding, call),
    .tp_call = PyVectorcall_Call,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
};

static PyTypeObject UnboundType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.Method",
    .tp_basicsize = sizeof(Binding),
    .tp_vectorcall_offset = offsetof(Binding, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = bind,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | (WITH_HAS_GAPS ? 0 : Py_TPFLAGS_METHOD_DESCRIPTOR),
};

int binding_add(const char *name, ScopeMethod method) {
    bool ready = PyType_Ready(&BoundType) == 0 && PyType_Ready(&UnboundType) == 0;
    Binding *unbound = ready ? PyObject_New(Binding, &UnboundType) : NULL;
    if (!unbound) {
        return -1;
    }
    unbound->call = call_unbound;
    unbound->is_unused_exit = strcmp(name, "__exit__") == 0;
    unbound->method = method;
    int result = PyDict_SetItemString(ScopeType.tp_dict, name, (PyObject *)unbound);
    Py_DECREF(unbound);
    PyType_Modified(&ScopeType);
    return result;
}
