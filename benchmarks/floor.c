/* The least that `with annotate("a"):` could cost: a C call that returns an empty C context manager. */
#include <Python.h>

static PyObject *manager;

static PyObject *empty(PyObject *module, PyObject *name) { return Py_NewRef(manager); }

static PyObject *enter(PyObject *self, PyObject *unused) { return Py_NewRef(self); }

static PyObject *leave(PyObject *self, PyObject *const *args, Py_ssize_t count) { Py_RETURN_NONE; }

static PyMethodDef methods[] = {
    {"__enter__", enter, METH_NOARGS},
    {"__exit__", (PyCFunction)(void (*)(void))leave, METH_FASTCALL},
    {NULL},
};

static PyTypeObject manager_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "floor.Empty",
    .tp_basicsize = sizeof(PyObject),
    .tp_methods = methods,
};

static PyMethodDef functions[] = {{"empty", empty, METH_O}, {NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "floor", .m_methods = functions};

PyMODINIT_FUNC PyInit_floor(void)
{
    if (PyType_Ready(&manager_type) < 0 || !(manager = PyObject_New(PyObject, &manager_type)))
        return NULL;
    return PyModule_Create(&definition);
}
