/* A chained hash table of spans. Comparing keys can run Python, so that happens outside the spinlock, and
 * the search starts again if the table changed meanwhile. */
#include "core.h"

#define FIRST_BUCKETS 64

static Span *first_buckets[FIRST_BUCKETS];
static Span **buckets = first_buckets;
static size_t bucket_count = FIRST_BUCKETS, span_count;
static uint64_t version;

static Span **bucket_of(Py_hash_t hash) { return &buckets[(size_t)hash & (bucket_count - 1)]; }

static void grow(void) {
    Span **old = buckets, **grown = calloc(bucket_count * 4, sizeof *grown);
    if (!grown) {
        return; /* longer chains still work */
    }
    size_t old_count = bucket_count;
    buckets = grown;
    bucket_count *= 4;
    for (size_t i = 0; i < old_count; i++) {
        for (Span *span = old[i], *next; span; span = next) {
            next = span->next;
            span->next = *bucket_of(span->hash);
            *bucket_of(span->hash) = span;
        }
    }
    if (old != first_buckets) {
        free(old);
    }
}

static bool same_key(PyObject *a, PyObject *b) {
    int equal = PyObject_RichCompareBool(a, b, Py_EQ);
    if (equal < 0 && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear(); /* arrays refuse to compare: only the same object matches */
    }
    contain_error(Py_None);
    return equal > 0;
}

/* Returns, with the lock held, the link that holds the key's span, or the NULL at the end of its chain. */
static Span **find_and_lock(PyObject *key, Py_hash_t hash) {
    spin_lock();
    Span **link = bucket_of(hash);
    while (*link) {
        bool equal = false;
        if ((*link)->hash == hash) {
            uint64_t seen = version;
            PyObject *candidate = Py_NewRef((*link)->key);
            spin_unlock();
            equal = same_key(candidate, key);
            Py_DECREF(candidate);
            spin_lock();
            if (seen != version) {
                link = bucket_of(hash);
                continue;
            }
        }
        if (equal) {
            break;
        }
        link = &(*link)->next;
    }
    return link;
}

/* Keys that have no hash are in a table of their own, in Python. */
COLD static Span *swap_unhashable(PyObject *key, Span *replacement, bool stopping) {
    PyObject *old = PyObject_CallMethod(service, "swap_unhashable", "OOO", key,
                                        replacement ? (PyObject *)replacement : Py_None, stopping ? Py_True : Py_False);
    if (old && Py_IS_TYPE(old, &SpanType)) {
        return (Span *)old;
    }
    Py_XDECREF(old);
    contain_error(Py_None);
    return NULL;
}

Span *inflight_swap(PyObject *key, Span *replacement, bool stopping) {
    Py_hash_t hash = PyObject_Hash(key);
    if (hash == -1) {
        if (PyErr_ExceptionMatches(PyExc_TypeError)) {
            PyErr_Clear();
        }
        contain_error(Py_None);
        return swap_unhashable(key, replacement, stopping);
    }
    if (replacement) {
        Py_INCREF(replacement);
        replacement->key = Py_NewRef(key);
        replacement->hash = hash;
    }
    Span **link = find_and_lock(key, hash);
    Span *old = *link;
    if (old) {
        *link = old->next;
        span_count--;
    }
    if (replacement) {
        replacement->next = *link;
        *link = replacement;
        if (++span_count > bucket_count) {
            grow();
        }
    }
    version += old || replacement;
    spin_unlock();
    return old;
}

void inflight_after_fork(void) {
    /* A thread that is gone may have been halfway through a change, so the old table is leaked unread. */
    memset(first_buckets, 0, sizeof first_buckets);
    buckets = first_buckets;
    bucket_count = FIRST_BUCKETS;
    span_count = 0;
    version++;
}
