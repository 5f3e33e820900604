/* Processes that wait for one another, and healthy ones that only look like it. */
#include "../history/cases.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static char text[16 << 20];
static int ends[2];
static volatile int is_broken = 1;

/* A child that its test does not know of must not outlive it. */
FN static void follow_parent(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    WORK();
}
FN static pid_t spawn(void (*run)(void)) {
    pid_t child = fork();
    if (!child) follow_parent(), run(), _exit(0);
    return child;
}
FN static void reap(pid_t child) {
    waitpid(child, NULL, 0);
    WORK();
}
FN static void announce(void) {
    puts("ready");
    fflush(stdout);
}

FN static void print_listing(void) {
    close(ends[0]);
    sink = write(ends[1], text, sizeof text);
    WORK();
}
FN static void full_pipe(void) {
    sink = pipe(ends);
    pid_t child = spawn(print_listing);
    close(ends[1]);
    announce();
    reap(child);
    WORK();
}

FN static void open_pipe(void) {
    sink = pipe(ends);
    WORK();
}
FN static void read_all(void) {
    while (read(ends[0], text, 100) > 0) {
    }
    WORK();
}
FN static void own_write_end(void) {
    open_pipe();
    read_all();
    WORK();
}

FN static void become_daemon(void) { execlp("sleep", "sleep", "1000", NULL); }
FN static void await_input(void) {
    poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
    WORK();
}
FN static void inherited_pipe(void) {
    open_pipe();
    spawn(become_daemon);
    close(ends[1]);
    await_input();
    WORK();
}

FN static void send_reply(void) {
    close(ends[0]);
    sink = write(ends[1], text, sizeof text);
    WORK();
}
FN static void send_request(void) {
    spawn(send_reply);
    close(ends[1]);
    sink = write(ends[0], text, sizeof text);
    WORK();
}
FN static void unix_sockets(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    send_request();
    WORK();
}
FN static void tcp_sockets(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), small = 4096;
    setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &small, sizeof small);
    bind(listener, (void *)&address, size), listen(listener, 1), getsockname(listener, (void *)&address, &size);
    connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size);
    ends[1] = accept(listener, NULL, NULL);
    send_request();
    WORK();
}

FN static void load_state(void) {
    flock(open("state", O_CREAT | O_RDWR, 0600), LOCK_SH);
    WORK();
}
FN static void save_state(void) {
    flock(open("state", O_CREAT | O_RDWR, 0600), LOCK_EX);
    WORK();
}
FN static void flock_twice(void) {
    load_state();
    save_state();
    WORK();
}

static void ignore_signal(int signo) { (void)signo; }
FN static void flock_until_alarm(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    alarm(600);
    chdir(mkdtemp((char[]){"stateXXXXXX"})); /* For a file of its own, since the cases run side by side. */
    flock_twice();
}

FN static void lock_record(int file, int record) {
    fcntl(file, F_SETLKW, &(struct flock){F_WRLCK, SEEK_SET, record * 10, 10});
    WORK();
}
FN static void update_record(void) {
    lock_record(open("records", O_RDWR), 1);
    WORK();
}
FN static void record_lock(void) {
    lock_record(open("records", O_CREAT | O_RDWR, 0600), 1);
    reap(spawn(update_record));
    WORK();
}

static pthread_mutex_t *shared;
FN static void share_mutex(void) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind), pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), &kind);
}
FN static void add_entry(void) {
    pthread_mutex_lock(shared);
    if (!is_broken) pthread_mutex_unlock(shared);
    WORK();
}
FN static void shared_mutex(void) {
    share_mutex();
    pthread_mutex_lock(shared);
    reap(spawn(add_entry));
    pthread_mutex_unlock(shared);
    WORK();
}
FN static void dead_owner(void) {
    share_mutex();
    reap(spawn(add_entry));
    add_entry();
    WORK();
}

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_locked, has_forked;
FN static void flush_log(void) {
    pthread_mutex_lock(&log_lock);
    sem_post(&is_locked);
    sem_wait(&has_forked);
    pthread_mutex_unlock(&log_lock);
    WORK();
}
FN static void log_line(void) {
    pthread_mutex_lock(&log_lock);
    WORK();
}
FN static void held_at_fork(void) {
    pthread_t flusher = start_job("flusher", flush_log, 0);
    sem_wait(&is_locked);
    pid_t child = spawn(log_line);
    sem_post(&has_forked), pthread_join(flusher, NULL);
    reap(child);
    WORK();
}

FN static void serve(void) {
    churn(10);
    sink = write(ends[1], "", 1);
    for (;;) pause();
}
FN static void give_up_on(pid_t child) {
    kill(child, SIGABRT);
    reap(child);
    WORK();
}
FN static void watchdog(void) {
    open_pipe();
    pid_t child = spawn(serve);
    sink = read(ends[0], text, 1);
    give_up_on(child);
    WORK();
}

FN static void await_debugger(void) {
    raise(SIGSTOP);
    WORK();
}
FN static void stopped_child(void) {
    reap(spawn(await_debugger));
    WORK();
}

/* The rest are healthy. */

FN static void idle_worker(void) {
    open_pipe();
    pid_t child = spawn(read_all);
    announce();
    reap(child);
    WORK();
}

FN static void echo(void) {
    while (read(ends[1], text, 1) > 0 && write(ends[1], text, 1) > 0) {
    }
}
FN static void taking_turns(void) {
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends), spawn(echo), announce();
    while (write(ends[0], text, 1) > 0 && read(ends[0], text, 1) > 0) {
    }
}

MAIN(CASE(full_pipe), CASE(own_write_end), CASE(inherited_pipe), CASE(unix_sockets), CASE(tcp_sockets),
     CASE(flock_twice), CASE(record_lock), CASE(shared_mutex), CASE(dead_owner), CASE(held_at_fork), CASE(watchdog),
     CASE(stopped_child), CASE(idle_worker), CASE(flock_until_alarm), CASE(taking_turns))
