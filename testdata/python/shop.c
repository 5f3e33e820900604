/* An extension of Python with bugs, and with ways to stop a thread at a known place. */
#include <Python.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static long *volatile prices;
static long stock[4], *volatile shelf = stock;
static PyObject *remembered;
static atomic_long parked;
static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noinline)) static long price_of(long item) {
    return prices[item]; /* null */
}

static PyObject *lookup(PyObject *module, PyObject *item) {
    return PyLong_FromLong(price_of(PyLong_AsLong(item)));
}

static PyObject *visit(PyObject *module, PyObject *callback) {
    PyObject *result = PyObject_CallNoArgs(callback);
    Py_XDECREF(result);
    return result ? PyLong_FromLong(0) : NULL;
}

static PyObject *park(PyObject *module, PyObject *unused) {
    PyEval_SaveThread();
    parked++;
    for (;;) pause();
}

static PyObject *parked_count(PyObject *module, PyObject *unused) { return PyLong_FromLong(parked); }

/* The reference is only borrowed. */
static PyObject *remember(PyObject *module, PyObject *list) {
    remembered = list;
    Py_RETURN_NONE;
}

static PyObject *first_remembered(PyObject *module, PyObject *unused) {
    return Py_NewRef(((PyListObject *)remembered)->ob_item[0]);
}

static PyObject *move_shelf(PyObject *module, PyObject *address) {
    shelf = PyLong_AsVoidPtr(address);
    Py_RETURN_NONE;
}

static PyObject *count_stock(PyObject *module, PyObject *unused) { return PyLong_FromLong(shelf[0]); }

/* Takes the mutex and then the GIL, once another thread has the GIL and wants the mutex. */
static PyObject *audit(PyObject *module, PyObject *unused) {
    PyThreadState *state = PyEval_SaveThread();
    pthread_mutex_lock(&ledger);
    parked++;
    while (parked < 2) sched_yield();
    PyEval_RestoreThread(state);
    pthread_mutex_unlock(&ledger);
    Py_RETURN_NONE;
}

static PyObject *pay(PyObject *module, PyObject *unused) {
    parked++;
    puts("stuck");
    fflush(stdout);
    pthread_mutex_lock(&ledger);
    pthread_mutex_unlock(&ledger);
    Py_RETURN_NONE;
}

static PyObject *smash(PyObject *module, PyObject *unused) {
    *((void *volatile *)__builtin_frame_address(0) + 1) = (void *)0x1234;
    return PyLong_FromLong(*prices + 1);
}

static PyMethodDef methods[] = {
    {"lookup", lookup, METH_O},
    {"visit", visit, METH_O},
    {"park", park, METH_NOARGS},
    {"parked_count", parked_count, METH_NOARGS},
    {"remember", remember, METH_O},
    {"first_remembered", first_remembered, METH_NOARGS},
    {"move_shelf", move_shelf, METH_O},
    {"count_stock", count_stock, METH_NOARGS},
    {"audit", audit, METH_NOARGS},
    {"pay", pay, METH_NOARGS},
    {"smash", smash, METH_NOARGS},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "shop", NULL, -1, methods};

PyMODINIT_FUNC PyInit_shop(void) {
    PyObject *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
