/* Crashes and hangs in which a nearby function looks guilty, each with its look-alike. */
#include "../history/cases.h"
#include <zlib.h>

static volatile int is_broken = 1;

/* Locks behind a table of functions, as a library has that lets its user choose them. */
FN static void table_lock(void *lock) {
    pthread_mutex_lock(lock);
    WORK();
}
FN static void table_unlock(void *lock) {
    pthread_mutex_unlock(lock);
    WORK();
}
static void (*volatile lock_functions[])(void *) = {table_lock, table_unlock};
static pthread_mutex_t port_lock = PTHREAD_MUTEX_INITIALIZER, idle_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t is_idle = PTHREAD_COND_INITIALIZER;
static sem_t step;

FN static void await_idle(void) {
    sem_post(&step);
    pthread_mutex_lock(&idle_lock);
    while (is_broken) pthread_cond_wait(&is_idle, &idle_lock);
    pthread_mutex_unlock(&idle_lock);
}
FN static void disable_port(void) {
    lock_functions[0](&port_lock);
    await_idle();
    lock_functions[1](&port_lock);
    WORK();
}
FN static void finish_callback(void) {
    sem_wait(&step);
    lock_functions[0](&port_lock);
    pthread_cond_signal(&is_idle);
    WORK();
}
FN static void held_across_wait(void) {
    start_job("throttle", disable_port, 0);
    finish_callback();
}
FN static void resize_port(void) {
    pthread_mutex_lock(&port_lock);
    if (is_broken) return;
    pthread_mutex_unlock(&port_lock);
    WORK();
}
FN static void resize_and_rest(void) {
    resize_port();
    await_idle();
    WORK();
}
FN static void leaked_before_wait(void) {
    start_job("resizer", resize_and_rest, 0);
    finish_callback();
}

FN static void begin_writing(void) {
    table_lock(&port_lock);
    WORK();
}
FN static void next_id(void) {
    begin_writing();
    WORK();
}
FN static void taken_twice(void) {
    begin_writing();
    next_id();
    WORK();
}

/* zlib frees its state in deflateEnd, and gets its memory from a callback. */
static z_stream stream;
FN static void end_stream(void) {
    deflateEnd(&stream);
    WORK();
}
FN static void peek_at_state(void) {
    deflateInit(&stream, 1);
    volatile char *state = (char *)stream.state;
    end_stream();
    state[8] = 1;
}
FN static void *count_block(void *counter, unsigned count, unsigned size) {
    ++*(int *)counter;
    return calloc(count, size);
}
FN static void start_stream(void) {
    stream.zalloc = count_block, stream.opaque = malloc(sizeof(int));
    free(stream.opaque);
    deflateInit(&stream, 1);
    WORK();
}

struct user {
    char *name;
    long visits[4];
};
FN static void drop_user(struct user *user) {
    free(user->name);
    free(user);
    WORK();
}
FN static void log_out(struct user *user) {
    drop_user(user);
    WORK();
}
FN static struct user *new_user(char *name) {
    struct user *user = kept = calloc(1, sizeof *user);
    user->name = name;
    return user;
}
FN static void dropped_twice(void) {
    struct user *user = new_user(strdup("ada"));
    log_out(user);
    drop_user(user);
    WORK();
}
FN static void drop_names(char **names) {
    for (char **name = names; *name; name++) free(*name);
    free(names);
    WORK();
}
FN static void forget_names(char **names) {
    drop_names(names);
    WORK();
}
FN static void names_dropped_twice(void) {
    char **names = kept = calloc(20, sizeof *names);
    names[0] = strdup("ada");
    forget_names(names);
    drop_names(names);
    WORK();
}
/* The name is bad in itself, and was read while its user was alive. */
FN static void bad_name(void) {
    struct user *user = new_user((char *)0x7654321000);
    char *name = user->name;
    free(user);
    free(name);
    WORK();
}

FN static void put_header(long *connection) {
    connection[3] = 1;
    WORK();
}
FN static void start_reply(long **request) {
    put_header(request[2]);
    WORK();
}
FN static void time_out(long **request) {
    request[2] = NULL;
    WORK();
}
FN static void no_connection(void) {
    long **request = kept = calloc(4, sizeof *request);
    request[2] = kept = calloc(4, sizeof(long));
    start_reply(request);
    time_out(request);
    start_reply(request);
    WORK();
}

MAIN(CASE(held_across_wait), CASE(leaked_before_wait), CASE(taken_twice), CASE(peek_at_state), CASE(start_stream),
     CASE(dropped_twice), CASE(names_dropped_twice), CASE(bad_name), CASE(no_connection))
