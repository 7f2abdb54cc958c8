/* The functions that users call. Only a call that fits no signature raises. */
#include "core.h"

enum { KEY = SCOPE_FIELDS, RANGE_ID, BACKWARD, PARAMETERS };
static const char *const parameter_text[PARAMETERS] = {"message", "color", "domain",   "category", "payload",
                                                       "args",    "key",   "range_id", "backward"};
static PyObject *parameter_names[PARAMETERS];

typedef struct {
    int required, positional, count;
    int parameters[PARAMETERS];
} Signature;

static const Signature annotating = {0, 5, 7, {MESSAGE, COLOR, DOMAIN, CATEGORY, PAYLOAD, ARGS, BACKWARD}};
static const Signature describing = {0, 5, 6, {MESSAGE, COLOR, DOMAIN, CATEGORY, PAYLOAD, ARGS}};
static const Signature starting = {1, 6, 7, {MESSAGE, KEY, COLOR, DOMAIN, CATEGORY, PAYLOAD, ARGS}};
static const Signature stopping = {1, 3, 3, {MESSAGE, KEY, DOMAIN}};
static const Signature popping = {0, 1, 1, {DOMAIN}};
static const Signature ending = {1, 1, 1, {RANGE_ID}};

#define FUNCTION(name) \
    static PyObject *name(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
#define PARSE(signature)                                               \
    PyObject *given[PARAMETERS] = {NULL};                              \
    if (!parse(__func__, &signature, args, count, keywords, given)) { \
        return NULL;                                                   \
    }

static int find_parameter(const Signature *signature, PyObject *keyword) {
    for (int by_value = 0; by_value < 2; by_value++) { /* keywords in source code are interned */
        for (int i = 0; i < signature->count; i++) {
            PyObject *name = parameter_names[signature->parameters[i]];
            if (by_value ? PyUnicode_Compare(name, keyword) == 0 : name == keyword) {
                return signature->parameters[i];
            }
        }
    }
    return -1;
}

static inline bool parse(const char *function, const Signature *signature, PyObject *const *args,
                         Py_ssize_t count, PyObject *keywords, PyObject **given) {
    if (count > signature->positional) {
        return PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments (%zd given)", function,
                            signature->positional, count);
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        given[signature->parameters[i]] = args[i];
    }
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, i);
        int parameter = find_parameter(signature, keyword);
        if (parameter < 0 || given[parameter]) {
            return PyErr_Format(PyExc_TypeError, "%s() got %s argument %R", function,
                                parameter < 0 ? "an unexpected keyword" : "multiple values for", keyword);
        }
        given[parameter] = args[count + i];
    }
    if (signature->required && !given[signature->parameters[0]]) {
        return PyErr_Format(PyExc_TypeError, "%s() missing required argument %R", function,
                            parameter_names[signature->parameters[0]]);
    }
    return true;
}

static PyObject *or_none(PyObject *value) { return value ? value : Py_None; }

/* Describes the range and finds this thread, or contains the failure and returns NULL. */
static Scope *describe(PyObject **given, Thread **thread) {
    Scope *scope = (*thread = thread_get()) ? scope_new(given) : NULL;
    if (!scope) {
        contain_error(Py_None);
    }
    return scope;
}

static void report_double_end(PyObject **given) {
    Thread *thread;
    Scope *scope = describe(given, &thread);
    if (scope) {
        report_misuse(thread, "double end", scope);
        Py_DECREF(scope);
    }
}

static _Atomic(PyObject *) compile_probe; /* gives None outside a compiled function; never released */

PyObject *api_set_compile_probe(PyObject *module, PyObject *probe) {
    atomic_store(&compile_probe, Py_NewRef(probe));
    Py_RETURN_NONE;
}

/* A compiler drops the calls that it traces, and runs the rest of the function as it is. Either half of a
 * pair can fall on either side, so both stay silent throughout. */
static bool is_in_compiled_function(void) {
    PyObject *probe = RELAXED(compile_probe);
    if (!probe) {
        return false;
    }
    PyObject *answer = PyObject_CallNoArgs(probe);
    if (!answer) {
        contain_error(Py_None);
        return false;
    }
    bool inside = answer != Py_None;
    Py_DECREF(answer);
    return inside;
}

static PyObject *in_compiled_function(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(is_in_compiled_function());
}

#define SILENT_HANDLE Py_Ellipsis
#define IF_COMPILED_RETURN(result)   \
    if (is_in_compiled_function()) { \
        return Py_NewRef(result);    \
    }

/* Bare `@annotate` passes a callable or a descriptor where the message goes. */
static bool is_decorated(PyObject *message) {
    return !PyUnicode_Check(message) && (PyCallable_Check(message) || Py_TYPE(message)->tp_descr_get);
}

APART static PyObject *with_backward(PyObject **given) {
    PyObject *scope = (PyObject *)scope_new(given);
    PyObject *result = scope ? PyObject_CallMethod(service, "backward_scope", "OO", scope, given[BACKWARD]) : NULL;
    Py_XDECREF(scope);
    return result;
}

static PyObject *annotation_of(PyObject **given) {
    return given[BACKWARD] && given[BACKWARD] != Py_False ? with_backward(given) : (PyObject *)scope_new(given);
}

HOT static PyObject *annotate(PyObject *type, PyObject *const *args, size_t flagged_count, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    PARSE(annotating)
    if (count != 1 || !is_decorated(args[0])) {
        return annotation_of(given);
    }
    given[MESSAGE] = NULL;
    PyObject *scope = annotation_of(given);
    PyObject *decorated = scope ? PyObject_CallOneArg(scope, args[0]) : NULL;
    Py_XDECREF(scope);
    return decorated;
}

FUNCTION(mark) {
    PARSE(describing)
    Thread *thread;
    Scope *scope = describe(given, &thread);
    if (scope) {
        route_mark(thread, scope);
        Py_DECREF(scope);
    }
    Py_RETURN_NONE;
}

FUNCTION(push_range) {
    PARSE(describing)
    IF_COMPILED_RETURN(Py_None)
    Thread *thread;
    Scope *scope = describe(given, &thread);
    if (scope) {
        nesting_enter(thread, scope, ENTER_PUSHED);
        Py_DECREF(scope);
    }
    Py_RETURN_NONE;
}

FUNCTION(pop_range) {
    PARSE(popping)
    IF_COMPILED_RETURN(Py_None)
    Thread *thread = thread_get();
    if (thread && !nesting_pop(thread, or_none(given[DOMAIN]))) {
        report_double_end(given);
    }
    Py_RETURN_NONE;
}

FUNCTION(start_range) {
    PARSE(describing)
    IF_COMPILED_RETURN(SILENT_HANDLE)
    Thread *thread;
    Scope *scope = describe(given, &thread);
    Span *span = scope ? span_begin(thread, scope, false, true) : NULL;
    Py_XDECREF(scope);
    return span ? (PyObject *)span : Py_NewRef(Py_None);
}

FUNCTION(end_range) {
    PARSE(ending)
    if (given[RANGE_ID] == SILENT_HANDLE) {
        Py_RETURN_NONE;
    }
    Thread *thread = thread_get();
    Span *span = (Span *)given[RANGE_ID];
    if (!Py_IS_TYPE(given[RANGE_ID], &SpanType)) {
        report_double_end(given);
    } else if (thread && !span_end(thread, span, ENDED)) {
        report_misuse(thread, "double end", span->range.scope);
    }
    Py_RETURN_NONE;
}

static PyObject *key_of(PyObject **given) {
    PyObject *key = PyTuple_Pack(3, or_none(given[DOMAIN]), given[MESSAGE], or_none(given[KEY]));
    contain_error(Py_None);
    return key;
}

static void end_doubled(Thread *thread, Span *old) {
    if (old) {
        report_misuse(thread, "double start", old->range.scope);
        span_end(thread, old, ENDED);
        Py_DECREF(old);
    }
}

FUNCTION(start) {
    PARSE(starting)
    IF_COMPILED_RETURN(Py_None)
    Thread *thread;
    Scope *scope = describe(given, &thread);
    PyObject *key = scope ? key_of(given) : NULL;
    if (key) {
        end_doubled(thread, inflight_swap(key, NULL, false));
        /* Only a range that has fully begun enters the table, where a racing start may have put its own. */
        Span *span = span_begin(thread, scope, false, true);
        end_doubled(thread, inflight_swap(key, span, false));
        Py_XDECREF(span);
    }
    Py_XDECREF(key);
    Py_XDECREF(scope);
    Py_RETURN_NONE;
}

FUNCTION(stop) {
    PARSE(stopping)
    IF_COMPILED_RETURN(Py_None)
    Thread *thread = thread_get();
    PyObject *key = thread ? key_of(given) : NULL;
    Span *span = key ? inflight_swap(key, NULL, true) : NULL;
    if (span) {
        span_end(thread, span, ENDED);
    } else {
        report_double_end(given);
    }
    Py_XDECREF(span);
    Py_XDECREF(key);
    Py_RETURN_NONE;
}

static PyObject *counter(PyObject *module, PyObject *args, PyObject *keywords) {
    static char *names[] = {"name", "value", NULL};
    PyObject *name, *value;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OO:counter", names, &name, &value)) {
        return NULL;
    }
    Thread *thread = thread_get();
    if (thread) {
        route_counter(thread, name, value);
    }
    Py_RETURN_NONE;
}

#define DETAILS "color=None, domain=None, category=None, payload=None, *, args=None"
#define ENTRY(name, signature, summary) \
    {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL | METH_KEYWORDS, #name "(" signature ")\n--\n\n" summary}

static PyMethodDef functions[] = {
    ENTRY(mark, "message=None, " DETAILS, "Note an instant."),
    ENTRY(push_range, "message=None, " DETAILS, "Begin a nested range, for pop_range to end."),
    ENTRY(pop_range, "domain=None", "End the innermost range that push_range began in this domain."),
    ENTRY(start_range, "message=None, " DETAILS, "Begin a range, and return the handle for end_range."),
    ENTRY(end_range, "range_id", "End the range that start_range began, from any thread."),
    ENTRY(start, "message, key=None, " DETAILS, "Begin a range that stop finds by domain, message and key."),
    ENTRY(stop, "message, key=None, domain=None", "End the range that start began, from any thread."),
    {"counter", (PyCFunction)(void (*)(void))counter, METH_VARARGS | METH_KEYWORDS,
     "counter(name, value)\n--\n\nAdd a sample to a counter track."},
    {"in_compiled_function", in_compiled_function, METH_NOARGS, NULL},
    {NULL},
};

int api_add_to_module(PyObject *module) {
    for (int i = 0; i < PARAMETERS; i++) {
        if (!(parameter_names[i] = PyUnicode_InternFromString(parameter_text[i]))) {
            return -1;
        }
    }
    AnnotateType.tp_vectorcall = annotate; /* subclasses do not inherit this */
    return PyModule_AddFunctions(module, functions);
}
