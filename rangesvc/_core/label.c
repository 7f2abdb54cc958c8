/* Preparing a scope for the backends runs Python, so each thread caches the results, by value: a loop makes
 * a new scope each time round. The cache has a fixed size, so dynamic names cannot leak.
 *
 * Where the backends have templates, a payload that is a number is no part of the key, and a new name is filled
 * into a template, which is cached as a label for any name. */
#include "core.h"

#define CACHE_SETS 2048 /* of two entries */
#define LONGEST_CACHED_TEXT 4096
#define DEEPEST_CACHED_VALUE 4
#define UNCACHEABLE ((Py_hash_t)-1)

struct CacheEntry {
    Py_hash_t hash;
    Label *label;
    Py_hash_t turned_away; /* the hash of a recent label that was not kept */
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

/* What stands in a key for one of the scope's fields. */
static PyObject *key_field(const Scope *scope, int field, int traits) {
    if ((field == MESSAGE && traits & ANY_NAME) || (field == PAYLOAD && traits & ANY_NUMBER)) {
        return Py_None;
    }
    return field == ARGS && traits & NUMBER_IN_ARGS ? PyTuple_GET_ITEM(scope->fields[ARGS], 0) : scope->fields[field];
}

static Py_hash_t key_hash(Scope *scope, int traits) {
    Py_uhash_t hash = traits | scope->origin << 8;
    for (int i = 0; i < SCOPE_FIELDS; i++) {
        PyObject *field = key_field(scope, i, traits);
        if (field != Py_None && !mix_value(&hash, field, 0)) {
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

static bool serves(const struct CacheEntry *entry, Py_hash_t hash, Route *route, Scope *scope, int traits) {
    const Label *label = entry->label;
    if (entry->hash != hash || label->route != route || label->traits != traits ||
        label->scope->always != scope->always || label->scope->origin != scope->origin) {
        return false;
    }
    for (int i = 0; label->scope != scope && i < SCOPE_FIELDS; i++) {
        PyObject *cached = key_field(label->scope, i, traits), *wanted = key_field(scope, i, traits);
        if (cached != wanted && !same_value(cached, wanted)) {
            return false;
        }
    }
    return true;
}

static Label *find(Thread *thread, Route *route, Scope *scope, int traits, Py_hash_t hash);

static PyObject *prepare_by_template(Thread *thread, Route *route, Scope *scope, int traits, bool is_kept) {
    int verdict = route_judge(route, scope);
    if (verdict < 0) {
        return NULL;
    }
    traits |= verdict | ANY_NAME;
    Label *template = find(thread, route, scope, traits, key_hash(scope, traits));
    PyObject *prepared = template ? route_fill_name(route, template->prepared, scope->fields[MESSAGE], is_kept) : NULL;
    Py_XDECREF(template);
    return prepared;
}

APART static Label *label_new(Thread *thread, Route *route, Scope *scope, int traits, bool is_cacheable, bool is_kept) {
    thread->busy++;
    bool by_template = is_cacheable && !(traits & ANY_NAME) && route_has_templates(route) &&
                       template_takes_name(scope->fields[MESSAGE]);
    PyObject *prepared = by_template ? prepare_by_template(thread, route, scope, traits, is_kept)
                                     : route_prepare(route, scope, traits);
    Label *label = prepared ? PyObject_New(Label, &LabelType) : NULL;
    if (label) {
        Py_ssize_t sink_count = PyTuple_GET_SIZE(prepared) - 1;
        label->route = route;
        label->scope = (Scope *)Py_NewRef(scope);
        label->prepared = prepared;
        label->domain = PyTuple_GET_ITEM(prepared, sink_count);
        label->traits = by_template || traits & ANY_NAME ? traits : 0;
        label->sinks = 0;
        for (int i = 0; i < sink_count; i++) {
            label->sinks |= (PyTuple_GET_ITEM(prepared, i) != Py_None) << i;
        }
    } else {
        contain_error(Py_None);
        Py_XDECREF(prepared);
    }
    thread->busy--;
    return label;
}

/* Most new names never come again. Their memory is reused while the processor still has it at hand, so a
 * label that is cheap to make displaces another only the second time. */
static bool is_worth_keeping(struct CacheEntry *set, const Route *route, int traits, Py_hash_t hash) {
    if (!set[1].label || traits & ANY_NAME ||
        !route_has_templates(route) || set[0].turned_away == hash || set[1].turned_away == hash) {
        return true;
    }
    set[1].turned_away = set[0].turned_away;
    set[0].turned_away = hash;
    return false;
}

static inline Label *find(Thread *thread, Route *route, Scope *scope, int traits, Py_hash_t hash) {
    if (!thread->cache) {
        thread->cache = calloc(2 * CACHE_SETS, sizeof *thread->cache);
    }
    if (hash == UNCACHEABLE || !thread->cache) {
        return label_new(thread, route, scope, traits, false, false);
    }
    struct CacheEntry *set = &thread->cache[2 * ((hash >> 1) % CACHE_SETS)];
    for (int way = 0; way < 2; way++) {
        if (serves(&set[way], hash, route, scope, traits)) {
            return (Label *)Py_NewRef(set[way].label);
        }
    }
    /* During a call to a user's backend, the label may hold a postponed `prepare`. */
    bool is_kept = !thread->calling && is_worth_keeping(set, route, traits, hash);
    Label *label = label_new(thread, route, scope, traits, true, is_kept);
    if (label && is_kept) {
        Label *evicted = set[1].label;
        set[1] = set[0];
        set[0] = (struct CacheEntry){hash, (Label *)Py_NewRef(label), 0};
        Py_XDECREF(evicted);
    }
    return label;
}

/* A step's range has its number as the payload and as its only arg. */
APART static Label *find_numbered(Thread *thread, Route *route, Scope *scope) {
    PyObject *args = scope->fields[ARGS];
    bool in_args = args != Py_None && PyTuple_GET_SIZE(args) == 2 && PyTuple_GET_ITEM(args, 1) == scope->fields[PAYLOAD];
    int traits = in_args ? ANY_NUMBER | NUMBER_IN_ARGS : ANY_NUMBER;
    return find(thread, route, scope, traits, key_hash(scope, traits));
}

Label *label_find(Thread *thread, Route *route, Scope *scope) {
    PyObject *payload = scope->fields[PAYLOAD];
    if (payload != Py_None && route_has_templates(route) && template_takes_number(payload) &&
        template_takes_name(scope->fields[MESSAGE])) {
        return find_numbered(thread, route, scope);
    }
    Py_hash_t hash = RELAXED(scope->hash);
    if (!hash) {
        SET_RELAXED(scope->hash, hash = key_hash(scope, 0));
    }
    return find(thread, route, scope, 0, hash);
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
