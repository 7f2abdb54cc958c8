#include "core.h"

static PyTypeObject ReadyType;
static Scope *spare;

/* Freezes a dict as a flat tuple of keys and values, which is cheap to hash and safe to share. */
static PyObject *freeze_args(PyObject *args) {
    if (!PyDict_Check(args)) {
        return args == Py_None ? Py_NewRef(args) : PyObject_CallMethod(service, "freeze_args", "(O)", args);
    }
    PyObject *copy = PyDict_Copy(args); /* another thread may be changing the original */
    PyObject *frozen = copy ? PyTuple_New(2 * PyDict_GET_SIZE(copy)) : NULL;
    PyObject *key, *value;
    for (Py_ssize_t position = 0, i = 0; frozen && PyDict_Next(copy, &position, &key, &value); i += 2) {
        PyTuple_SET_ITEM(frozen, i, Py_NewRef(key));
        PyTuple_SET_ITEM(frozen, i + 1, Py_NewRef(value));
    }
    Py_XDECREF(copy);
    return frozen;
}

static Scope *allocate(void) {
    Scope *scope = spare;
    if (!scope) {
        return PyObject_GC_New(Scope, &ScopeType);
    }
    spare = NULL;
    Py_SET_REFCNT(scope, 1);
    return scope;
}

/* Takes over the reference to `frozen_args`. */
static Scope *scope_with(PyObject *const fields[SCOPE_FIELDS], PyObject *frozen_args) {
    Scope *scope = frozen_args ? allocate() : NULL;
    if (!scope) {
        Py_XDECREF(frozen_args);
        return NULL;
    }
    bool may_cycle = frozen_args != Py_None;
    for (int i = 0; i < ARGS; i++) {
        scope->fields[i] = Py_NewRef(fields[i] ? fields[i] : Py_None);
        may_cycle |= fields[i] && PyType_IS_GC(Py_TYPE(fields[i]));
    }
    scope->fields[ARGS] = frozen_args;
    atomic_init(&scope->hash, 0);
    scope->always = scope->tentative = false;
    scope->origin = 0;
    scope->spans = NULL;
    if ((scope->tracked = may_cycle)) {
        PyObject_GC_Track(scope);
    }
    return scope;
}

Scope *scope_new(PyObject *const fields[SCOPE_FIELDS]) {
    return scope_with(fields, fields[ARGS] ? freeze_args(fields[ARGS]) : Py_NewRef(Py_None));
}

static void scope_dealloc(Scope *scope) {
    if (scope->tracked) {
        PyObject_GC_UnTrack(scope);
    }
    for (int i = 0; i < SCOPE_FIELDS; i++) {
        Py_DECREF(scope->fields[i]);
    }
    if (REUSE_OBJECTS && !spare) {
        spare = scope;
    } else {
        PyObject_GC_Del(scope);
    }
}

WORLD_STOPPED static int scope_traverse(Scope *scope, visitproc visit, void *arg) {
    for (int i = 0; i < SCOPE_FIELDS; i++) {
        Py_VISIT(scope->fields[i]);
    }
    return 0;
}

static PyObject *scope_field(Scope *scope, void *index) { return Py_NewRef(scope->fields[(intptr_t)index]); }

static PyObject *scope_args(Scope *scope, void *unused) {
    PyObject *frozen = scope->fields[ARGS];
    PyObject *args = frozen == Py_None ? Py_NewRef(frozen) : PyDict_New();
    for (Py_ssize_t i = 0; frozen != Py_None && args && i < PyTuple_GET_SIZE(frozen); i += 2) {
        if (PyDict_SetItem(args, PyTuple_GET_ITEM(frozen, i), PyTuple_GET_ITEM(frozen, i + 1)) < 0) {
            Py_CLEAR(args);
        }
    }
    return args;
}

static PyObject *scope_named(Scope *scope, PyObject *message) {
    PyObject *fields[SCOPE_FIELDS];
    memcpy(fields, scope->fields, sizeof fields);
    fields[MESSAGE] = message;
    Scope *copy = scope_with(fields, Py_NewRef(fields[ARGS]));
    if (copy) {
        copy->origin = scope->origin;
    }
    return (PyObject *)copy;
}

static PyObject *scope_always(Scope *scope, PyObject *unused) {
    Scope *copy = scope_with(scope->fields, Py_NewRef(scope->fields[ARGS]));
    if (copy) {
        copy->always = true;
    }
    return (PyObject *)copy;
}

static PyObject *scope_is_always(Scope *scope, void *unused) { return PyBool_FromLong(scope->always); }

static PyObject *scope_origin(Scope *scope, void *unused) { return PyLong_FromLong(scope->origin); }

static PyObject *scope_reduce(Scope *scope, PyObject *unused) {
    return PyObject_CallMethod(service, "reduce_scope", "O", scope);
}

static PyObject *scope_call(PyObject *scope, PyObject *args, PyObject *keywords) {
    PyObject *target;
    static char *names[] = {"func", NULL};
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:annotate", names, &target)) {
        return NULL;
    }
    return PyObject_CallMethod(service, "decorate", "OO", scope, target);
}

static PyObject *scope_repr(Scope *scope) { return PyUnicode_FromFormat("annotate(%R)", scope->fields[MESSAGE]); }

static PyObject *enter_with(Scope *scope, int flags) {
    Thread *thread = thread_get();
    if (thread) {
        nesting_enter(thread, scope, flags);
    }
    return Py_NewRef(scope);
}

static PyObject *scope_exit(Scope *scope);

HOT static PyObject *scope_enter(Scope *scope) {
    PyObject *entered = enter_with(scope, ENTER_PLAIN);
    if (RELAXED(postponed)) {
        Py_SETREF(entered, interruption_at_enter(scope, scope_exit));
    }
    return entered;
}

HOT static PyObject *scope_exit(Scope *scope) {
    Thread *thread = thread_get();
    if (thread && !nesting_leave(thread, scope, ENDED)) {
        stack_end_elsewhere(thread, scope); /* a generator carried it here */
    }
    Py_RETURN_NONE;
}

/* An awaitable that is already done. */
typedef struct {
    PyObject_HEAD
    PyObject *value;
} Ready;

static PyObject *ready_new(PyObject *value) {
    Ready *ready = PyObject_New(Ready, &ReadyType);
    if (!ready) {
        Py_DECREF(value);
        return NULL;
    }
    ready->value = value;
    return (PyObject *)ready;
}

static PyObject *ready_next(Ready *ready) {
    if (ready->value != Py_None) {
        PyErr_SetObject(PyExc_StopIteration, ready->value);
    }
    return NULL;
}

static void ready_dealloc(Ready *ready) {
    Py_DECREF(ready->value);
    PyObject_Free(ready);
}

static PyObject *scope_aenter(Scope *scope) { return ready_new(enter_with(scope, ENTER_SPAN)); }

static PyObject *scope_aexit(Scope *scope) { return ready_new(scope_exit(scope)); }

static PyTypeObject ReadyType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.Ready",
    .tp_basicsize = sizeof(Ready),
    .tp_dealloc = (destructor)ready_dealloc,
    .tp_as_async = &(PyAsyncMethods){.am_await = PyObject_SelfIter},
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)ready_next,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};

static PyMethodDef scope_methods[] = {
    {"__reduce__", (PyCFunction)scope_reduce, METH_NOARGS, NULL},
    {"_always", (PyCFunction)scope_always, METH_NOARGS, "A copy that no filter or step window drops."},
    {"named", (PyCFunction)scope_named, METH_O, "A copy with another message."},
    {NULL},
};

static PyGetSetDef scope_getters[] = {
    {"message", (getter)scope_field, .closure = (void *)MESSAGE},
    {"color", (getter)scope_field, .closure = (void *)COLOR},
    {"domain", (getter)scope_field, .closure = (void *)DOMAIN},
    {"category", (getter)scope_field, .closure = (void *)CATEGORY},
    {"payload", (getter)scope_field, .closure = (void *)PAYLOAD},
    {"_is_always", (getter)scope_is_always},
    {"_origin", (getter)scope_origin},
    {"args", (getter)scope_args},
    {NULL},
};

PyTypeObject ScopeType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.Scope",
    .tp_doc = "What annotate() returns: a context manager and a decorator.",
    .tp_basicsize = sizeof(Scope),
    .tp_dealloc = (destructor)scope_dealloc,
    .tp_traverse = (traverseproc)scope_traverse,
    .tp_call = scope_call,
    .tp_repr = (reprfunc)scope_repr,
    .tp_methods = scope_methods,
    .tp_getset = scope_getters,
    .tp_base = &AnnotateType,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
};

int scope_add_to_module(PyObject *module) {
    bool failed = annotate_add_to_module(module) || PyType_Ready(&ReadyType) ||
                  PyModule_AddType(module, &ScopeType) ||
                  binding_add("__enter__", scope_enter) || binding_add("__exit__", scope_exit) ||
                  binding_add("__aenter__", scope_aenter) || binding_add("__aexit__", scope_aexit);
    ScopeType.tp_dictoffset = 0; /* it has its fields where the base has a __dict__ */
    return failed ? -1 : 0;
}
