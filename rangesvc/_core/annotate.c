/* The class `annotate`. Calling it gives a Scope, which derives from it: see api.c. Users' subclasses are
 * ordinary Python objects that hold a Scope, and their methods come from rangesvc._nvtx.subclasses. */
#include "core.h"

#include <stddef.h>

typedef struct {
    PyObject_HEAD
    PyObject *dict;
} Annotate;

static int annotate_traverse(Annotate *self, visitproc visit, void *arg) {
    Py_VISIT(self->dict);
    return 0;
}

static void annotate_dealloc(Annotate *self) {
    PyObject_GC_UnTrack(self);
    Py_CLEAR(self->dict);
    Py_TYPE(self)->tp_free(self);
}

/* A caller that ignores vectorcall, as Cython can, makes an instance of the class itself. */
static PyObject *call_method(PyObject *self, const char *name, PyObject *args, PyObject *keywords) {
    PyObject *method = PyObject_GetAttrString(self, name);
    PyObject *result = method ? PyObject_Call(method, args, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}

static int annotate_init(PyObject *self, PyObject *args, PyObject *keywords) {
    PyObject *result = call_method(self, "__init__", args, keywords);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *annotate_call(PyObject *self, PyObject *args, PyObject *keywords) {
    return call_method(self, "__call__", args, keywords);
}

PyTypeObject AnnotateType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "rangesvc._core.annotate",
    .tp_doc = "A range, as a decorator or for `with` and `async with`.",
    .tp_basicsize = sizeof(Annotate),
    .tp_dictoffset = offsetof(Annotate, dict),
    .tp_dealloc = (destructor)annotate_dealloc,
    .tp_traverse = (traverseproc)annotate_traverse,
    .tp_init = annotate_init,
    .tp_call = annotate_call,
    .tp_getset = (PyGetSetDef[]){{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {NULL}},
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
};

/* Only subclasses that are defined later get slots for these methods. */
static PyObject *extend_annotate(PyObject *module, PyObject *methods) {
    /* Borrow the slot that calls a Python __new__: with object's, Python 3.11 would not speed up our calls. */
    PyObject *model = PyObject_CallFunction((PyObject *)&PyType_Type, "s()O", "model", methods);
    if (!model || PyDict_Update(AnnotateType.tp_dict, methods) < 0) {
        Py_XDECREF(model);
        return NULL;
    }
    AnnotateType.tp_new = ((PyTypeObject *)model)->tp_new;
    Py_DECREF(model);
    PyType_Modified(&AnnotateType);
    Py_RETURN_NONE;
}

int annotate_add_to_module(PyObject *module) {
    static PyMethodDef functions[] = {{"extend_annotate", extend_annotate, METH_O, NULL}, {NULL}};
    AnnotateType.tp_new = PyBaseObject_Type.tp_new; /* until extend_annotate */
    return PyModule_AddType(module, &AnnotateType) || PyModule_AddFunctions(module, functions) ? -1 : 0;
}
