/* Preparing a scope for the backends runs Python, so each thread caches the results, by value: a loop makes
 * a new scope each time round. The cache has a fixed size, so dynamic names cannot leak. */
#include "core.h"

#define CACHE_SETS 2048 /* of two entries */
#define LONGEST_CACHED_TEXT 4096
#define DEEPEST_CACHED_VALUE 4
#define UNCACHEABLE ((Py_hash_t)-1)

struct CacheEntry {
    Py_hash_t hash;
    Label *label;
};

static Py_uhash_t mix(Py_uhash_t hash, Py_hash_t part) { return (hash ^ (Py_uhash_t)part) * 1000003u; }

/* Only values that cannot change, and that hash without running Python, can stand in a key. */
static bool mix_value(Py_uhash_t *hash, PyObject *value, int depth) {
    if (PyUnicode_CheckExact(value)) {
        *hash = mix(*hash, PyUnicode_Type.tp_hash(value));
        return PyUnicode_GET_LENGTH(value) <= LONGEST_CACHED_TEXT;
    }
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyBool_Check(value)) {
        *hash = mix(*hash, PyObject_Hash(value));
        return true;
    }
    if (PyTuple_CheckExact(value) && depth < DEEPEST_CACHED_VALUE) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); i++) {
            if (!mix_value(hash, PyTuple_GET_ITEM(value, i), depth + 1)) {
                return false;
            }
        }
        return true;
    }
    return value == Py_None;
}

static Py_hash_t scope_hash(Scope *scope) {
    Py_uhash_t hash = 0;
    for (int i = 0; i < SCOPE_FIELDS; i++) {
        if (scope->fields[i] != Py_None && !mix_value(&hash, scope->fields[i], 0)) {
            return UNCACHEABLE;
        }
    }
    return (Py_hash_t)((hash ^ hash >> 29) >> 1 | 1);
}

/* Stricter than ==, for which 1, 1.0 and True are the same. */
COLD static bool same_value(PyObject *a, PyObject *b) {
    if (a == b || Py_TYPE(a) != Py_TYPE(b)) {
        return a == b;
    }
    if (!PyTuple_CheckExact(a)) {
        return PyObject_RichCompareBool(a, b, Py_EQ) > 0;
    }
    bool same = PyTuple_GET_SIZE(a) == PyTuple_GET_SIZE(b);
    for (Py_ssize_t i = 0; same && i < PyTuple_GET_SIZE(a); i++) {
        same = same_value(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i));
    }
    return same;
}

static bool serves(const struct CacheEntry *entry, Py_hash_t hash, Route *route, Scope *scope) {
    if (entry->hash != hash || entry->label->route != route || entry->label->scope->always != scope->always) {
        return false;
    }
    PyObject **cached = entry->label->scope->fields;
    for (int i = 0; cached != scope->fields && i < SCOPE_FIELDS; i++) {
        if (cached[i] != scope->fields[i] && !same_value(cached[i], scope->fields[i])) {
            return false;
        }
    }
    return true;
}

COLD static Label *label_new(Thread *thread, Route *route, Scope *scope) {
    thread->busy = true;
    PyObject *prepared = route_prepare(route, scope);
    Label *label = prepared ? PyObject_New(Label, &LabelType) : NULL;
    if (label) {
        Py_ssize_t sink_count = PyTuple_GET_SIZE(prepared) - 1;
        label->route = route;
        label->scope = (Scope *)Py_NewRef(scope);
        label->prepared = prepared;
        label->domain = PyTuple_GET_ITEM(prepared, sink_count);
        label->sinks = 0;
        for (int i = 0; i < sink_count; i++) {
            label->sinks |= (PyTuple_GET_ITEM(prepared, i) != Py_None) << i;
        }
    } else {
        contain_error(Py_None);
        Py_XDECREF(prepared);
    }
    thread->busy = false;
    return label;
}

Label *label_find(Thread *thread, Route *route, Scope *scope) {
    Py_hash_t hash = RELAXED(scope->hash);
    if (!hash) {
        SET_RELAXED(scope->hash, hash = scope_hash(scope));
    }
    if (!thread->cache) {
        thread->cache = calloc(2 * CACHE_SETS, sizeof *thread->cache);
    }
    if (hash == UNCACHEABLE || !thread->cache) {
        return label_new(thread, route, scope);
    }
    struct CacheEntry *set = &thread->cache[2 * ((hash >> 1) % CACHE_SETS)];
    for (int way = 0; way < 2; way++) {
        if (serves(&set[way], hash, route, scope)) {
            return (Label *)Py_NewRef(set[way].label);
        }
    }
    Label *label = label_new(thread, route, scope);
    if (label) {
        Label *evicted = set[1].label;
        set[1] = set[0];
        set[0] = (struct CacheEntry){hash, (Label *)Py_NewRef(label)};
        Py_XDECREF(evicted);
    }
    return label;
}

void label_cache_free(Thread *thread) {
    for (size_t i = 0; thread->cache && i < 2 * CACHE_SETS; i++) {
        Py_XDECREF(thread->cache[i].label);
    }
    free(thread->cache);
}

static void label_dealloc(Label *label) {
    Py_DECREF(label->scope);
    Py_DECREF(label->prepared);
    PyObject_Free(label);
}

PyTypeObject LabelType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.Label",
    .tp_basicsize = sizeof(Label),
    .tp_dealloc = (destructor)label_dealloc,
    .tp_flags = Py_TPFLAGS_DEFAULT,
};
