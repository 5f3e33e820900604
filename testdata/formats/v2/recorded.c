/* An ordinary build, which ran under `coretrace record`. Its argument picks how it ends. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP __attribute__((noipa))

struct order {
    long *price;
};

static volatile long sink;
static long price = 5;
static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, door = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t catalogue = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;

STEP void tick(void) { sink++; }
STEP struct order *take_order(void) { return memcpy(malloc(sizeof(struct order)), &(struct order){&price}, sizeof(struct order)); }
STEP void *cancel_order(void *order) { return free(order), NULL; }
STEP long price_of(struct order *order) { return *order->price + sink; }
STEP long first_of(const long *page) { return *page + sink; }
STEP void drop_page(void *page) { sink = munmap(page, 4096); }
STEP void load_settings(void) { sink = fgetc(fopen("/no/such/file", "r")); }

STEP void *browse(void *unused) {
    pthread_rwlock_rdlock(&catalogue);
    pthread_barrier_wait(&both);
    pthread_mutex_lock(&ledger);
    return unused;
}

STEP void *open_door(void *unused) { return sink = pthread_cond_signal(&opened), unused; }

STEP void *wait_at_door(void *unused) {
    pthread_mutex_lock(&door);
    pthread_cond_wait(&opened, &door);
    tick();
    return unused;
}

STEP void hang(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, open_door, NULL);
    pthread_join(thread, NULL);
    pthread_create(&thread, NULL, wait_at_door, NULL);
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&thread, NULL, browse, NULL);
    pthread_mutex_lock(&ledger);
    pthread_barrier_wait(&both);
    sink = pthread_rwlock_wrlock(&catalogue);
}

/* Takes the recorder's handler out unseen, so that the core has the thread in a trampoline. */
STEP void restore_default(void) {
    long action[4] = {0}, result = SYS_rt_sigaction;
    register long size __asm__("r10") = 8;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SIGSEGV), "S"(action), "d"(0), "r"(size) : "rcx", "r11", "memory");
}

int main(int count, char **words) {
    const char *way = words[count - 1];
    for (int round = 0; round < 20000; round++) tick();
    if (!strcmp(way, "freed")) {
        pthread_t thread;
        struct order *order = take_order();
        pthread_create(&thread, NULL, cancel_order, order);
        pthread_join(thread, NULL);
        sink = price_of(order);
    }
    if (!strcmp(way, "unmapped")) {
        long *page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        drop_page(page);
        sink = first_of(page);
    }
    if (!strcmp(way, "failed")) load_settings();
    if (!strcmp(way, "moved")) restore_default(), sink = first_of(NULL);
    if (!strcmp(way, "hang")) hang();
    return 0;
}
