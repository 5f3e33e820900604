// A sanitizer has watchers of its own for the allocator and for locks.
// flags: -fsanitize=address
// cpus: x86-64
#include "scenario.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int main(void) {
    pthread_mutex_lock(&mutex);
    char *volatile copy = strdup("sanitized");
    puts(copy);
    free(copy);
    return pthread_mutex_unlock(&mutex);
}
