/* Tasks interleave on one thread, so inside a task a range is a span, and the task's list is its stack. Only
 * the thread that runs the task touches that list. */
#include "core.h"

#define SPAN_AT(spans, i) ((Span *)PyList_GET_ITEM(spans, i))

typedef bool (*Match)(const Range *range, PyObject *wanted);

static bool is_of_scope(const Range *range, PyObject *scope) { return (PyObject *)range->scope == scope; }

static bool is_pushed_in(const Range *range, PyObject *domain) {
    PyObject *own = range->scope->fields[DOMAIN];
    if (!range->pushed || range->generation != RELAXED(fork_generation)) {
        return false;
    }
    if (PyUnicode_Check(own) && PyUnicode_Check(domain)) {
        return PyUnicode_Compare(own, domain) == 0;
    }
    return own == domain || (PyLong_CheckExact(own) && PyLong_CheckExact(domain) &&
                             PyObject_RichCompareBool(own, domain, Py_EQ) > 0);
}

static bool is_own_push(const Range *range, PyObject *domain) {
    return !range->scope->origin && is_pushed_in(range, domain);
}

static bool is_heard_push(const Range *range, PyObject *domain) {
    return range->scope->origin && is_pushed_in(range, domain);
}

static Py_ssize_t find_in_task(PyObject *spans, Match match, PyObject *wanted) {
    Py_ssize_t i = spans ? PyList_GET_SIZE(spans) : 0;
    while (i-- && (RELAXED(SPAN_AT(spans, i)->ended) || !match(&SPAN_AT(spans, i)->range, wanted))) {
    }
    return i;
}

static Py_ssize_t find_on_stack(Thread *thread, Match match, PyObject *wanted) {
    Py_ssize_t i = (Py_ssize_t)thread->depth;
    while (i-- && (!match(&thread->stack[i], wanted) || RELAXED(thread->stack[i].abandoned))) {
    }
    return i;
}

/* Removing a slice would free the list's memory each time that it empties. */
static void remove_span(PyObject *spans, Py_ssize_t index) {
    PyObject **items = PySequence_Fast_ITEMS(spans), *removed = items[index];
    Py_ssize_t size = PyList_GET_SIZE(spans) - 1;
    for (; index < size; index++) {
        items[index] = items[index + 1];
    }
    Py_SET_SIZE(spans, size);
    Py_DECREF(removed);
}

static void end_in_task(Thread *thread, PyObject *spans, Py_ssize_t index, Ending ending) {
    Span *span = (Span *)Py_NewRef(SPAN_AT(spans, index));
    Py_INCREF(spans);
    span_end(thread, span, ending);
    /* Python may have run meanwhile. An ended span that stays in the list is passed over. */
    if (index < PyList_GET_SIZE(spans) && SPAN_AT(spans, index) == span) {
        remove_span(spans, index);
    }
    Py_DECREF(spans);
    Py_DECREF(span);
}

static Span *begin_in_task(Thread *thread, Scope *scope, bool continued) {
    Span *span = span_begin(thread, scope, continued, false);
    PyObject *spans = span ? task_spans(thread) : NULL;
    if (spans) {
        Py_INCREF(spans);
        for (Py_ssize_t size; (size = PyList_GET_SIZE(spans)) && RELAXED(SPAN_AT(spans, size - 1)->ended);) {
            remove_span(spans, size - 1); /* ended by another task */
        }
        if (PyList_Append(spans, (PyObject *)span) < 0) {
            contain_error(Py_None);
        }
        Py_DECREF(spans);
    }
    return span;
}

void nesting_enter(Thread *thread, Scope *scope, int flags) {
    if (!(flags & ENTER_SPAN) && !task_spans(thread)) {
        stack_push(thread, scope, flags & ENTER_PUSHED, flags & ENTER_CONTINUED);
        return;
    }
    Span *span = begin_in_task(thread, scope, flags & ENTER_CONTINUED);
    if (span) {
        if (!(span->range.pushed = flags & ENTER_PUSHED)) {
            span_link(span);
        }
        Py_DECREF(span);
    }
}

static bool end_innermost(Thread *thread, Match match, PyObject *wanted, Ending ending) {
    PyObject *spans = task_spans(thread);
    Py_ssize_t index = find_in_task(spans, match, wanted);
    if (index >= 0) {
        end_in_task(thread, spans, index, ending);
    } else if ((index = find_on_stack(thread, match, wanted)) >= 0) {
        stack_remove(thread, index, ending);
    }
    return index >= 0;
}

bool nesting_leave(Thread *thread, Scope *scope, Ending ending) {
    if (end_innermost(thread, is_of_scope, (PyObject *)scope, ending)) {
        return true;
    }
    Span *span = span_take_linked(scope); /* begun in another task, or under another event loop */
    if (span) {
        span_end(thread, span, ending);
        Py_DECREF(span);
    }
    return span != NULL;
}

void nesting_release(Thread *thread, Scope *scope, bool keep) {
    scope->tentative = !keep;
    Py_ssize_t index = find_on_stack(thread, is_of_scope, (PyObject *)scope);
    if (index >= 0) {
        stack_release(thread, index);
    } else {
        nesting_leave(thread, scope, keep ? ENDED : DISCARDED);
    }
}

bool nesting_pop(Thread *thread, PyObject *domain) { return end_innermost(thread, is_own_push, domain, ENDED); }

void nesting_pop_heard(Thread *thread, PyObject *domain) { end_innermost(thread, is_heard_push, domain, ENDED); }

Span *nesting_enter_span(Thread *thread, Scope *scope) {
    Span *span = begin_in_task(thread, scope, false);
    if (span) {
        span->by_handle = true;
    }
    return span;
}

void nesting_leave_span(Thread *thread, Span *span) {
    span_end(thread, span, ENDED);
    PyObject *spans = task_spans(thread);
    Py_ssize_t index = spans ? PyList_GET_SIZE(spans) : 0;
    while (index-- && SPAN_AT(spans, index) != span) {
    }
    if (index >= 0) {
        end_in_task(thread, spans, index, ENDED);
    }
}

/* Notes a range in `*inner`, innermost first, for nesting_resume. */
static void remember(PyObject **inner, const Range *range) {
    PyObject *entry = Py_BuildValue("Oi", range->scope, range->pushed ? ENTER_PUSHED : ENTER_PLAIN);
    if (!entry || (!*inner && !(*inner = PyList_New(0))) || PyList_Append(*inner, entry) < 0) {
        contain_error(Py_None);
    }
    Py_XDECREF(entry);
}

PyObject *nesting_suspend(Thread *thread, Scope *scope) {
    PyObject *inner = NULL, *spans = Py_XNewRef(task_spans(thread));
    Py_ssize_t index = find_in_task(spans, is_of_scope, (PyObject *)scope);
    if (index >= 0) {
        for (Py_ssize_t top; (top = PyList_GET_SIZE(spans) - 1) > index;) {
            Span *span = (Span *)Py_NewRef(SPAN_AT(spans, top));
            bool was_open = !RELAXED(span->ended);
            end_in_task(thread, spans, top, ENDED);
            if (was_open && !span->by_handle) {
                remember(&inner, &span->range);
            }
            Py_DECREF(span);
        }
    } else if ((index = find_on_stack(thread, is_of_scope, (PyObject *)scope)) >= 0) {
        while ((Py_ssize_t)thread->depth - 1 > index) {
            Range top = thread->stack[thread->depth - 1];
            Py_INCREF(top.scope);
            stack_remove(thread, thread->depth - 1, ENDED);
            if (!top.abandoned) {
                remember(&inner, &top);
            }
            Py_DECREF(top.scope);
        }
    }
    Py_XDECREF(spans);
    nesting_leave(thread, scope, ENDED);
    return inner ? inner : Py_NewRef(Py_None);
}

void nesting_resume(Thread *thread, Scope *scope, PyObject *inner, int flags) {
    nesting_enter(thread, scope, flags);
    for (Py_ssize_t i = PyList_Check(inner) ? PyList_GET_SIZE(inner) : 0; i--;) {
        Scope *held;
        int held_flags;
        if (PyArg_ParseTuple(PyList_GET_ITEM(inner, i), "O!i", &ScopeType, &held, &held_flags)) {
            nesting_enter(thread, held, held_flags | ENTER_CONTINUED);
        }
        contain_error(Py_None);
    }
}
