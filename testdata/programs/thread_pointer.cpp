// Linked into a program, it writes the main thread's thread pointer to the file `thread_pointer`.
#include <cstdio>

__attribute__((constructor)) static void write_thread_pointer() {
    void *pointer = __builtin_thread_pointer();
    std::FILE *file = std::fopen("thread_pointer", "w");
    std::fwrite(&pointer, sizeof pointer, 1, file);
    std::fclose(file);
}
