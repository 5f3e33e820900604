/* A program that embeds Python, with the module of shop.c built in. It runs the script that it is given. */
#include "shop.c"

__attribute__((noinline)) static int run_script(const char *path) {
    return PyRun_SimpleFile(fopen(path, "r"), path) != 0;
}

int main(int count, char **arguments) {
    PyImport_AppendInittab("shop", PyInit_shop);
    Py_Initialize();
    return run_script(arguments[1]) + Py_FinalizeEx();
}
