/* Two threads that each keep a pool of small messages, and replace one at random after a little work on it. */
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

enum { POOL = 4096, MESSAGES = 4000000 };

__attribute__((noinline)) static uint32_t compose(unsigned char *message, size_t size, uint32_t state) {
    for (size_t at = 0; at < size; at += 4) {
        state = state * 22695477 + 1;
        message[at] = (unsigned char)state;
    }
    return state;
}

static void *work(void *result) {
    unsigned char *pool[POOL] = {0};
    uint32_t state = 7;
    for (int count = 0; count < MESSAGES; count++) {
        size_t index = (state >> 10) % POOL, size = 32 + (state >> 24);
        free(pool[index]);
        pool[index] = malloc(size);
        state = compose(pool[index], size, state);
    }
    for (size_t index = 0; index < POOL; index++) free(pool[index]);
    return result;
}

int main(void) {
    pthread_t second;
    pthread_create(&second, NULL, work, NULL);
    work(NULL);
    return pthread_join(second, NULL);
}
