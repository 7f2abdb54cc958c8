#include "core.h"

PyObject *task_spans(Thread *thread) {
    /* Every step of a task runs inside a context, so the answer holds until a context is entered or left. */
    PyThreadState *state = PyThreadState_Get();
    if (!state->context) {
        return NULL;
    }
    if (state->context_ver != thread->task_context_version || state->id != thread->task_state_id) {
        thread->task_context_version = state->context_ver;
        thread->task_state_id = state->id;
        Py_CLEAR(thread->task_spans);
        PyObject *spans = PyObject_CallNoArgs(find_task_spans);
        if (spans && PyList_CheckExact(spans)) {
            Py_XSETREF(thread->task_spans, spans);
        } else {
            contain_error(Py_None);
            Py_XDECREF(spans);
        }
    }
    return thread->task_spans;
}

/* Copies the task's innermost range that a backend heard, with references of its own: another thread or a
 * finaliser may end the original at any time. */
static bool copy_task_parent(PyObject *spans, Range *copy) {
    for (Py_ssize_t i = spans ? PyList_GET_SIZE(spans) : 0; i--;) {
        Span *span = (Span *)PyList_GET_ITEM(spans, i);
        spin_lock();
        bool usable = !RELAXED(span->ended) && span->range.label;
        if (usable) {
            range_copy(copy, &span->range);
        }
        spin_unlock();
        if (usable) {
            return true;
        }
    }
    return false;
}

APART Span *span_begin(Thread *thread, Scope *scope, bool continued, bool unstacked) {
    Span *span = (Span *)PyType_GenericAlloc(&SpanType, 0);
    if (!span) {
        contain_error(Py_None);
        return NULL;
    }
    span->range.scope = (Scope *)Py_NewRef(scope);
    span->unstacked = unstacked;
    watch_boundary(thread, scope, unstacked ? span : NULL, true);
    Range parent;
    bool in_parent = copy_task_parent(task_spans(thread), &parent);
    range_begin(thread, &span->range, in_parent ? &parent : NULL, continued);
    if (in_parent) {
        range_forget(&parent);
    }
    return span;
}

void span_link(Span *span) {
    Scope *scope = span->range.scope;
    Py_INCREF(span);
    spin_lock();
    if ((span->next = scope->spans)) {
        span->next->link = &span->next;
    }
    *(span->link = &scope->spans) = span;
    spin_unlock();
}

/* Needs the spinlock. Returns whether the caller now owns the list's reference. */
static bool unlink_span(Span *span) {
    if (!span->link) {
        return false;
    }
    if ((*span->link = span->next)) {
        span->next->link = span->link;
    }
    span->link = NULL;
    return true;
}

Span *span_take_linked(Scope *scope) {
    spin_lock();
    Span *span = scope->spans;
    if (span) {
        unlink_span(span);
    }
    spin_unlock();
    return span;
}

APART bool span_end(Thread *thread, Span *span, Ending ending) {
    if (!RELAXED(span->ended)) {
        watch_boundary(thread, span->range.scope, span->unstacked ? span : NULL, false);
    }
    spin_lock();
    bool was_open = !RELAXED(span->ended);
    SET_RELAXED(span->ended, true);
    bool was_linked = unlink_span(span);
    spin_unlock();
    if (was_open) {
        range_end(thread, &span->range, ending);
    }
    if (was_linked) {
        Py_DECREF(span);
    }
    return was_open && span->range.generation == RELAXED(fork_generation);
}

static int span_traverse(Span *span, visitproc visit, void *arg) {
    Py_VISIT(span->range.scope);
    Py_VISIT(span->key);
    return 0;
}

static void span_dealloc(Span *span) {
    PyObject_GC_UnTrack(span);
    Thread *thread = span->range.pushed && !RELAXED(span->ended) && Py_IsInitialized() ? thread_get() : NULL;
    if (thread) { /* its task is gone, so no pop can come */
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        range_end(thread, &span->range, ENDED);
        PyErr_Restore(type, error, traceback);
    }
    range_forget(&span->range);
    Py_DECREF(span->range.scope);
    Py_XDECREF(span->key);
    Py_TYPE(span)->tp_free(span);
}

/* A copy of whatever holds a handle must end the same range. */
static PyObject *span_itself(PyObject *span, PyObject *unused) { return Py_NewRef(span); }

/* A handle means nothing in another process, so it arrives there as None. */
static PyObject *span_reduce(PyObject *span, PyObject *unused) { return Py_BuildValue("O()", Py_TYPE(Py_None)); }

static PyMethodDef span_methods[] = {
    {"__reduce__", span_reduce, METH_NOARGS, NULL},
    {"__copy__", span_itself, METH_NOARGS, NULL},
    {"__deepcopy__", span_itself, METH_O, NULL},
    {NULL},
};

PyTypeObject SpanType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.Span",
    .tp_doc = "What start_range returns and end_range takes.",
    .tp_basicsize = sizeof(Span),
    .tp_dealloc = (destructor)span_dealloc,
    .tp_methods = span_methods,
    .tp_traverse = (traverseproc)span_traverse,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
};
