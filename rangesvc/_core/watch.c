#include "core.h"

static _Atomic(PyObject *) watcher; /* changed, and read for use, under the spinlock */

COLD static void tell_watcher(Thread *thread, Scope *scope, Span *handle, bool beginning) {
    spin_lock();
    PyObject *callback = Py_XNewRef(RELAXED(watcher));
    spin_unlock();
    if (callback) {
        thread->busy++;
        Py_XDECREF(PyObject_CallFunction(callback, "OOO", scope, handle ? (PyObject *)handle : Py_None,
                                         beginning ? Py_True : Py_False));
        contain_error(Py_None);
        thread->busy--;
        Py_DECREF(callback);
    }
}

void watch_boundary(Thread *thread, Scope *scope, Span *handle, bool beginning) {
    if (RELAXED(watcher) && !thread->busy) {
        tell_watcher(thread, scope, handle, beginning);
    }
}

bool watch_is_set(void) { return RELAXED(watcher); }

PyObject *watch_set(PyObject *module, PyObject *callback) {
    PyObject *wanted = callback == Py_None ? NULL : Py_NewRef(callback);
    spin_lock();
    PyObject *old = atomic_exchange(&watcher, wanted);
    spin_unlock();
    Py_XDECREF(old);
    Py_RETURN_NONE;
}

/* This thread's nested ranges and then its running task's, outermost first. */
PyObject *watch_open_scopes(PyObject *module, PyObject *unused) {
    Thread *thread = thread_get();
    PyObject *scopes = thread ? PyList_New(0) : PyErr_NoMemory();
    PyObject *spans = scopes ? task_spans(thread) : NULL;
    for (size_t i = 0; scopes && i < thread->depth; i++) {
        Range *range = &thread->stack[i];
        bool is_open = range->generation == RELAXED(fork_generation) && !RELAXED(range->abandoned);
        if (is_open && PyList_Append(scopes, (PyObject *)range->scope) < 0) {
            Py_CLEAR(scopes);
        }
    }
    for (Py_ssize_t i = 0; scopes && spans && i < PyList_GET_SIZE(spans); i++) {
        Span *span = (Span *)PyList_GET_ITEM(spans, i);
        if (!RELAXED(span->ended) && PyList_Append(scopes, (PyObject *)span->range.scope) < 0) {
            Py_CLEAR(scopes);
        }
    }
    return scopes;
}
