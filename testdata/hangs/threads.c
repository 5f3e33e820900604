/* Threads that wait for what nobody holds, for the C library's own locks, or in a loop. */
#include "../history/cases.h"
#include <malloc.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>

static volatile int is_broken = 1;
static sem_t step;
FN static void pass_turn(void) {
    sem_post(&step);
    WORK();
}
FN static void await_turn(void) {
    while (sem_wait(&step)) {
    }
    WORK();
}

static sem_t slots;
FN static void take_slot(void) {
    sem_wait(&slots);
    WORK();
}
FN static void give_slot(void) {
    sem_post(&slots);
    WORK();
}
FN static void try_upload(void) {
    take_slot();
    if (is_broken) return;
    give_slot();
    WORK();
}
FN static void download(void) {
    take_slot();
    give_slot();
    WORK();
}
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_lines = PTHREAD_COND_INITIALIZER;
FN static void write_logs(void) {
    pthread_mutex_lock(&log_lock);
    for (;;) pthread_cond_wait(&has_lines, &log_lock);
}
FN static void semaphore(void) {
    sem_init(&slots, 0, 1);
    start_job("logger", write_logs, 0);
    try_upload();
    churn(100);
    download();
    WORK();
}

static pthread_barrier_t phase;
FN static void simulate(void) {
    pthread_barrier_wait(&phase);
    WORK();
}
FN static void load_input(void) {
    if (!is_broken) pthread_barrier_wait(&phase);
    WORK();
}
FN static void barrier(void) {
    pthread_barrier_init(&phase, NULL, 3);
    pthread_join(start_job("loader", load_input, 0), NULL);
    start_job("second", simulate, 0);
    simulate();
    WORK();
}

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int is_stopping, idle;
};
static struct pool *volatile the_pool;
FN static void next_job(struct pool *pool) {
    pthread_mutex_lock(&pool->lock);
    for (pass_turn(); !pool->is_stopping;) pthread_cond_wait(&pool->wake, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
    WORK();
}
FN static void work(void) {
    next_job(the_pool);
    WORK();
}
FN static void request_stop(struct pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = 1;
    pthread_mutex_unlock(&pool->lock);
    WORK();
}
FN static void wake_one(struct pool *pool) {
    pthread_cond_signal(&pool->wake);
    WORK();
}
FN static void log_line(void) {
    pthread_mutex_lock(&log_lock);
    pthread_mutex_unlock(&log_lock);
    WORK();
}
FN static void stop_workers(int count, int signals) {
    pthread_t workers[3];
    the_pool = calloc(1, sizeof *the_pool);
    for (int i = 0; i < count; i++) workers[i] = start_job("worker", work, 0), await_turn();
    request_stop(the_pool);
    if (signals) wake_one(the_pool);
    log_line();
    for (int i = 0; i < count; i++) pthread_join(workers[i], NULL);
}
FN static void no_signal(void) {
    stop_workers(3, 0);
    WORK();
}
FN static void one_signal(void) {
    stop_workers(2, 1);
    WORK();
}

static pthread_once_t once = PTHREAD_ONCE_INIT;
FN static void load_settings(void);
FN static void settings(void) {
    pthread_once(&once, load_settings);
    WORK();
}
FN static void warn(void) {
    settings();
    WORK();
}
FN static void load_settings(void) {
    warn();
    WORK();
}
FN static void once_again(void) {
    settings();
    WORK();
}

FN static void print_report(void) {
    flockfile(stderr);
    pass_turn();
    log_line();
    WORK();
}
FN static void stream(void) {
    pthread_mutex_lock(&log_lock);
    start_job("printer", print_report, 0);
    await_turn();
    fputs("late\n", stderr);
    WORK();
}

FN static int note_module(struct dl_phdr_info *module, size_t size, void *unused) {
    pass_turn();
    log_line();
    return 1;
}
FN static void list_modules(void) {
    dl_iterate_phdr(note_module, NULL);
    WORK();
}
FN static void loader(void) {
    pthread_mutex_lock(&log_lock);
    start_job("lister", list_modules, 0);
    await_turn();
    list_modules();
    WORK();
}

/* malloc_stats prints under the arena's lock, so the signal for its closed pipe comes while that is held. */
FN static void on_broken_pipe(int signal) {
    kept = malloc(5000);
    WORK();
}
FN static void dump_heap(void) {
    malloc_stats();
    WORK();
}
FN static void allocator(void) {
    int ends[2];
    start_job("idle", pass_turn, 1);
    signal(SIGPIPE, on_broken_pipe);
    sink = pipe(ends), close(ends[0]), dup2(ends[1], 2);
    dump_heap();
    WORK();
}

static pthread_rwlock_t index_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
FN static void rebuild(void) {
    pthread_rwlock_wrlock(&index_lock);
    WORK();
}
FN static void look_up(void) {
    pthread_rwlock_rdlock(&index_lock);
    WORK();
}
FN static void reader_behind_writer(void) {
    pthread_rwlock_rdlock(&index_lock);
    start_job("rebuilder", rebuild, 0);
    while (!pthread_rwlock_tryrdlock(&index_lock)) pthread_rwlock_unlock(&index_lock);
    look_up();
    WORK();
}

FN static void read_exactly(int file, char *to, long count) {
    while (count > 0) {
        long got = read(file, to, count);
        if (got < 0) return;
        count -= got;
    }
}
FN static void end_of_file(void) {
    char header[16];
    read_exactly(open("/dev/null", O_RDONLY), header, 16);
    WORK();
}

FN static void take_lock_file(void) {
    while (open("/dev/null", O_CREAT | O_EXCL, 0600) < 0) usleep(1000);
    WORK();
}
FN static void lock_file(void) {
    take_lock_file();
    WORK();
}

static volatile int pending = 1;
FN static void finish_request(void) {
    if (!is_broken) pending--;
    WORK();
}
FN static void drain(void) {
    while (pending) usleep(1000);
    WORK();
}
FN static void polling(void) {
    pthread_join(start_job("server", finish_request, 0), NULL);
    drain();
    WORK();
}

static pthread_spinlock_t counters;
FN static void count_error(void) {
    pthread_spin_lock(&counters);
    if (!is_broken) pthread_spin_unlock(&counters);
    WORK();
}
FN static void count_request(void) {
    pthread_spin_lock(&counters);
    pthread_spin_unlock(&counters);
    WORK();
}
FN static void spin_lock(void) {
    pthread_spin_init(&counters, 0);
    count_error();
    count_request();
    WORK();
}

/* Whichever comes first deadlocks with itself, and the other queues behind it. */
FN static void rotate(void) {
    pthread_mutex_lock(&log_lock);
    pass_turn();
    log_line();
    WORK();
}
FN static void audit(void) {
    rotate();
    WORK();
}
FN static void bill(void) {
    rotate();
    WORK();
}
FN static void audit_first(void) {
    start_job("one", audit, 0);
    await_turn();
    bill();
    WORK();
}
FN static void bill_first(void) {
    start_job("one", bill, 0);
    await_turn();
    audit();
    WORK();
}

MAIN(CASE(semaphore), CASE(barrier), CASE(no_signal), CASE(one_signal), CASE(once_again), CASE(stream), CASE(loader),
     CASE(allocator), CASE(reader_behind_writer), CASE(end_of_file), CASE(lock_file), CASE(polling), CASE(spin_lock),
     CASE(audit_first), CASE(bill_first))
