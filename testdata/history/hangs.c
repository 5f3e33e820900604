/* Threads that wait for ever, and healthy ones that only look like them. Each case prints when all its threads exist. */
#include "cases.h"
#include <linux/futex.h>
#include <sys/syscall.h>

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static struct account { long cents; pthread_mutex_t lock; } savings = {0, PTHREAD_MUTEX_INITIALIZER};
static pthread_rwlock_t catalogue = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t both;
static volatile int is_closed = 1, orders;

FN static void announce(void) { puts("ready"); fflush(stdout); }
FN static void meet(void) { pthread_barrier_wait(&both); WORK(); }
FN static void against(const char *name, void (*run)(void)) { pthread_barrier_init(&both, NULL, 2); start_job(name, run, 1); announce(); }

FN static void post_interest(void) { pthread_mutex_lock(&savings.lock); WORK(); }
FN static void post_entry(void) { pthread_mutex_lock(&ledger); WORK(); }
FN static void accrue(void) { pthread_mutex_lock(&savings.lock); meet(); post_entry(); WORK(); }
FN static void audit(void) { pthread_mutex_lock(&ledger); meet(); post_interest(); WORK(); }
FN static void two_mutexes(void) { against("interest", accrue); audit(); WORK(); }

static struct account *volatile joint;
FN static void debit(struct account *account) { pthread_mutex_lock(&account->lock); account->cents--; }
FN static void on_heap(void) { joint = calloc(1, sizeof *joint); announce(); debit(joint); debit(joint); WORK(); }

FN static void try_for_an_hour(void) { pthread_mutex_timedlock(&ledger, &(struct timespec){time(NULL) + 3600, 0}); WORK(); }
FN static void accrue_patiently(void) { pthread_mutex_lock(&savings.lock); meet(); try_for_an_hour(); WORK(); }
FN static void backing_off(void) { against("interest", accrue_patiently); audit(); WORK(); }

FN static void poll_once(void) { for (int i = 0; i < 1000; i++) orders++; }
FN static void spinning(void) { while (is_closed) poll_once(); WORK(); }

/* The main thread waits at the same place in both, and is no part of the deadlock. */
FN static void idle(void) { announce(); for (;;) pause(); }
FN static void lock_twice(void) { post_entry(); post_entry(); WORK(); }
FN static void lock_in_order(void) { audit(); WORK(); }
FN static void beside_main(void (*first)(void), void (*second)(void)) {
    pthread_barrier_init(&both, NULL, 2);
    start_job("first", first, 1);
    if (second) start_job("second", second, 1);
    idle();
}
FN static void two_mutexes_beside_main(void) { beside_main(accrue, lock_in_order); }
FN static void one_mutex_beside_main(void) { beside_main(lock_twice, NULL); }

FN static void browse(void) { pthread_rwlock_rdlock(&catalogue); meet(); post_entry(); WORK(); }
FN static void reprice(void) { pthread_mutex_lock(&ledger); meet(); pthread_rwlock_wrlock(&catalogue); WORK(); }
FN static void reader_and_writer(void) { against("browser", browse); reprice(); WORK(); }

FN static void joining(void) {
    pthread_mutex_lock(&ledger);
    pthread_t clerk = start_job("clerk", post_entry, 0);
    announce();
    pthread_join(clerk, NULL);
    WORK();
}

FN static void close_day(void) {
    pthread_mutex_lock(&ledger);
    if (is_closed) { WORK(); return; }
    pthread_mutex_unlock(&ledger);
    WORK();
}
FN static void early_return(void) { in_thread("closer", close_day); announce(); post_entry(); WORK(); }
FN static void owner_exited(void) { pthread_join(start_job("closer", close_day, 0), NULL); announce(); post_entry(); WORK(); }

FN static void peek(void) { pthread_rwlock_rdlock(&catalogue); WORK(); }
FN static void reader_left(void) { in_thread("peeker", peek); announce(); pthread_rwlock_wrlock(&catalogue); WORK(); }

FN static void open_doors(void) { pthread_mutex_lock(&ledger); is_closed = 0; pthread_cond_broadcast(&opened); pthread_mutex_unlock(&ledger); WORK(); }
FN static void wait_for_doors(void) { pthread_mutex_lock(&ledger); pthread_cond_wait(&opened, &ledger); pthread_mutex_unlock(&ledger); WORK(); }
FN static void signal_too_early(void) { in_thread("porter", open_doors); announce(); wait_for_doors(); WORK(); }

static pthread_mutex_t nested = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
FN static void look_up(void) { pthread_mutex_lock(&nested); if (!is_closed) pthread_mutex_unlock(&nested); WORK(); }
FN static void refresh(void) { pthread_mutex_lock(&nested); look_up(); pthread_mutex_unlock(&nested); WORK(); }
FN static void leaked_by_callee(void) { pthread_join(start_job("refresher", refresh, 0), NULL); announce(); pthread_mutex_lock(&nested); WORK(); }

/* The name has "hold" in it, and says nothing of what the function is meant to do. */
FN static void check_threshold(void) { pthread_mutex_lock(&ledger); if (!is_closed) pthread_mutex_unlock(&ledger); WORK(); }
FN static void named_like_a_locker(void) { in_thread("checker", check_threshold); announce(); post_entry(); WORK(); }

FN static void lock_ledger(void) { pthread_mutex_lock(&ledger); WORK(); }
FN static void unlock_ledger(void) { pthread_mutex_unlock(&ledger); WORK(); }
FN static void settle(void) { lock_ledger(); if (!is_closed) unlock_ledger(); WORK(); }
/* The unlock that lies ahead is another mutex's. */
FN static void settle_all(void) { post_interest(); settle(); meet(); pause(); pthread_mutex_unlock(&savings.lock); WORK(); }
FN static void leaked_through_helpers(void) { against("settler", settle_all); meet(); post_entry(); WORK(); }

/* The rest are healthy, although no thread runs. */

FN static void place_order(void) { pthread_mutex_lock(&ledger); orders++; pthread_cond_signal(&opened); pthread_mutex_unlock(&ledger); WORK(); }
FN static void serve(void) {
    for (;;) {
        pthread_mutex_lock(&ledger);
        while (!orders) pthread_cond_wait(&opened, &ledger);
        orders--;
        pthread_mutex_unlock(&ledger);
    }
}
FN static void idle_worker(void) { in_thread("customer", place_order); announce(); serve(); }
FN static void nothing_to_do(void) { in_thread("porter", open_doors); announce(); serve(); }

FN static int has_orders(void) { return orders + sink - sink; }
FN static void await_order(void) { sink = pthread_cond_wait(&opened, &ledger); }
FN static void idle_through_helpers(void) {
    in_thread("customer", place_order);
    announce();
    pthread_mutex_lock(&ledger);
    for (;; orders--) {
        while (!has_orders()) await_order();
    }
}

FN static void stocktake(void) { pthread_mutex_lock(&ledger); meet(); pause(); pthread_mutex_unlock(&ledger); WORK(); }
FN static void long_hold(void) { against("counter", stocktake); meet(); post_entry(); WORK(); }

FN static void back_up(void) { lock_ledger(); meet(); pause(); pthread_mutex_unlock(&ledger); WORK(); }
FN static void hold_through_helper(void) { against("backup", back_up); meet(); post_entry(); WORK(); }

FN static int open_books(void) { pthread_mutex_lock(&ledger); if (is_closed) return 1; pthread_mutex_unlock(&ledger); return 0; }
FN static void review(void) { if (open_books()) { meet(); pause(); unlock_ledger(); } WORK(); }
FN static void hold_on_success(void) { against("reviewer", review); meet(); post_entry(); WORK(); }

/* The order is placed without the mutex, and is served before the wait. */
FN static void shout_order(void) { orders++; pthread_cond_signal(&opened); WORK(); }
FN static void consumed_signal(void) {
    in_thread("customer", shout_order);
    announce();
    pthread_mutex_lock(&ledger);
    for (;; orders--) {
        while (!orders) pthread_cond_wait(&opened, &ledger);
    }
}

/* The idler was the last to call pthread_mutex_lock, and has let go in its wait. The counter holds the mutex. */
FN static void idle_for_an_hour(void) {
    pthread_mutex_lock(&ledger);
    orders = 1;
    pthread_cond_signal(&opened);
    static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    pthread_cond_timedwait(&never, &ledger, &(struct timespec){time(NULL) + 3600, 0});
    WORK();
}
FN static void count_after_idler(void) {
    pthread_mutex_lock(&ledger);
    start_job("idler", idle_for_an_hour, 1);
    while (!orders) pthread_cond_wait(&opened, &ledger);
    meet();
    pause();
    unlock_ledger();
}
FN static void timed_waiter(void) { against("counter", count_after_idler); meet(); post_entry(); WORK(); }

/* A lock of one word, and then data that reads as a pthread mutex which the main thread owns. */
FN static void own_futex(void) {
    static _Alignas(8) int word[6] = {2, 0, 0, 1};
    word[2] = getpid();
    announce();
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, 2, NULL);
    WORK();
}

MAIN(CASE(two_mutexes), CASE(on_heap), CASE(reader_and_writer), CASE(joining), CASE(early_return), CASE(owner_exited), CASE(reader_left),
     CASE(signal_too_early), CASE(idle_worker), CASE(nothing_to_do), CASE(long_hold), CASE(hold_through_helper),
     CASE(leaked_by_callee), CASE(idle_through_helpers), CASE(two_mutexes_beside_main), CASE(one_mutex_beside_main),
     CASE(backing_off), CASE(spinning), CASE(named_like_a_locker), CASE(leaked_through_helpers), CASE(hold_on_success),
     CASE(consumed_signal), CASE(own_futex), CASE(timed_waiter))
