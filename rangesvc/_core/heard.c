/* Ranges that were written for another library. Its misuse is its own affair, so none leaves a mark. */
#include "core.h"

/* heard_scope(origin, message, color, domain, category, payload, args), of which only the first two are needed. */
static PyObject *heard_scope(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    long origin = count >= 2 && count <= 1 + SCOPE_FIELDS ? PyLong_AsLong(args[0]) : 0;
    if (origin <= 0 || origin > UINT8_MAX) {
        return PyErr_Format(PyExc_TypeError, "expected an origin, a message and up to five details");
    }
    PyObject *fields[SCOPE_FIELDS] = {NULL};
    for (Py_ssize_t i = 1; i < count; i++) {
        fields[i - 1] = args[i];
    }
    Scope *scope = scope_new(fields);
    if (scope) {
        scope->origin = (uint8_t)origin;
    }
    return (PyObject *)scope;
}

static Thread *thread_for(PyObject *scope) { return Py_IS_TYPE(scope, &ScopeType) ? thread_get() : NULL; }

static PyObject *push_heard(PyObject *module, PyObject *scope) {
    Thread *thread = thread_for(scope);
    if (thread) {
        nesting_enter(thread, (Scope *)scope, ENTER_PUSHED);
    }
    Py_RETURN_NONE;
}

static PyObject *pop_heard(PyObject *module, PyObject *domain) {
    Thread *thread = thread_get();
    if (thread) {
        nesting_pop_heard(thread, domain);
    }
    Py_RETURN_NONE;
}

static PyObject *start_heard(PyObject *module, PyObject *scope) {
    Thread *thread = thread_for(scope);
    Span *span = thread ? span_begin(thread, (Scope *)scope, false, true) : NULL;
    return span ? (PyObject *)span : Py_NewRef(Py_None);
}

static PyObject *end_heard(PyObject *module, PyObject *span) {
    Thread *thread = Py_IS_TYPE(span, &SpanType) ? thread_get() : NULL;
    if (thread) {
        span_end(thread, (Span *)span, ENDED);
    }
    Py_RETURN_NONE;
}

static PyObject *mark_heard(PyObject *module, PyObject *scope) {
    Thread *thread = thread_for(scope);
    if (thread) {
        route_mark(thread, (Scope *)scope);
    }
    Py_RETURN_NONE;
}

int heard_add_to_module(PyObject *module) {
    static PyMethodDef functions[] = {
        {"heard_scope", (PyCFunction)(void (*)(void))heard_scope, METH_FASTCALL, NULL},
        {"push_heard", push_heard, METH_O, NULL},
        {"pop_heard", pop_heard, METH_O, NULL},
        {"start_heard", start_heard, METH_O, NULL},
        {"end_heard", end_heard, METH_O, NULL},
        {"mark_heard", mark_heard, METH_O, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
