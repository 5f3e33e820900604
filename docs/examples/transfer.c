/* Two threads move money between the same two accounts in opposite directions, and each locks the payer first. */
#define _GNU_SOURCE
#include <pthread.h>

#define STEP __attribute__((noinline))

struct account {
    long cents;
    pthread_mutex_t lock;
};

static struct account checking = {500, PTHREAD_MUTEX_INITIALIZER}, savings = {900, PTHREAD_MUTEX_INITIALIZER};
/* Makes the two threads meet, so that the example hangs on every run. */
static pthread_barrier_t both;

STEP void credit(struct account *payee, long cents) {
    pthread_mutex_lock(&payee->lock);
    payee->cents += cents;
    pthread_mutex_unlock(&payee->lock);
}

STEP void transfer(struct account *payer, struct account *payee, long cents) {
    pthread_mutex_lock(&payer->lock);
    pthread_barrier_wait(&both);
    payer->cents -= cents;
    credit(payee, cents);
    pthread_mutex_unlock(&payer->lock);
}

STEP void *refund(void *unused) {
    pthread_setname_np(pthread_self(), "refunds");
    transfer(&savings, &checking, 20);
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&both, NULL, 2);
    pthread_create(&thread, NULL, refund, NULL);
    transfer(&checking, &savings, 100);
    return pthread_join(thread, NULL);
}
