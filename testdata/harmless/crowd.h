/* Starts threads that are all alive at once, and then lets them exit together. Returns how many could be started. */
#include "scenario.h"
#include <semaphore.h>

static sem_t has_arrived;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

FN void arrive(void) { sem_post(&has_arrived); }

FN void *stand_in_crowd(void *unused) {
    arrive();
    pthread_rwlock_rdlock(&gate);
    pthread_rwlock_unlock(&gate);
    return unused;
}

FN int gather_crowd(int wanted, size_t stack_size, void (*meanwhile)(void)) {
    pthread_t threads[wanted];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_size);
    sem_init(&has_arrived, 0, 0);
    pthread_rwlock_wrlock(&gate);
    int count = 0;
    for (; count < wanted && pthread_create(&threads[count], &attributes, stand_in_crowd, NULL) == 0; count++) sem_wait(&has_arrived);
    if (meanwhile) meanwhile();
    pthread_rwlock_unlock(&gate);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    return count;
}
