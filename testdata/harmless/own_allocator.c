// The program replaces malloc, wraps a function itself, and counts both. The recorder must add no call and lose none.
// flags: -Wl,--wrap=pthread_mutex_lock
// flags: -Wl,--wrap=pthread_mutex_lock -static
// flags: -static -D__real_pthread_mutex_lock=pthread_mutex_lock -D__wrap_pthread_mutex_lock=unused_wrapper
#include "scenario.h"

static _Alignas(16) char arena[1 << 20];
static size_t used;
static volatile int allocations, locks;

FN void *malloc(size_t size) {
    allocations = allocations + 1;
    size_t *header = (size_t *)(arena + used);
    used += 16 + (size + 15) / 16 * 16;
    *header = size;
    return header + 2;
}

FN void free(void *block) { (void)block; }

FN void *calloc(size_t count, size_t size) { return malloc(count * size); }

FN void *realloc(void *block, size_t size) {
    size_t old = block ? ((size_t *)block)[-2] : 0;
    return memcpy(malloc(size), block ? block : "", old < size ? old : size);
}

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);

FN int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex) {
    locks = locks + 1;
    return __real_pthread_mutex_lock(mutex);
}

int main(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    int before_main = allocations;
    locks = 0;
    pthread_mutex_lock(&mutex);
    char *volatile copy = strdup("from libc");
    printf("%d %d %d %d\n", before_main, allocations, locks, copy > arena && copy < arena + sizeof arena);
}
