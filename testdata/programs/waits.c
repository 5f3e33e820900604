/* Has a thread in each system call that a stop can fail with EINTR, and prints "ready" once all of them sleep.
   After a line on standard input, it waits until they sleep again, and prints those that have returned instead. */
#include "scenario.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <sys/epoll.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>

static char byte;
static struct iovec piece = {&byte, 1};
static struct mmsghdr message = {.msg_hdr = {.msg_iov = &piece, .msg_iovlen = 1}};
static struct epoll_event event;
static struct io_event completion;
static struct timespec long_time = {1000, 0};
static struct sembuf take = {.sem_op = -1};
static sigset_t no_signals;
static int semaphore;

static int with_timeouts(int socket) {
    struct timeval timeout = {1000, 0};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return socket;
}

/* A socket with nothing to read and no room to write. */
static int stuck(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    while (send(ends[0], &byte, 1, MSG_DONTWAIT) > 0) continue;
    return with_timeouts(ends[0]);
}

static int listener(void) {
    int own = socket(AF_UNIX, SOCK_STREAM, 0);
    bind(own, &(struct sockaddr){AF_UNIX}, sizeof(sa_family_t));
    listen(own, 0);
    return with_timeouts(own);
}

static int connect_until_the_backlog_is_full(void) {
    struct sockaddr_un address;
    socklen_t size = sizeof address;
    getsockname(listener(), (struct sockaddr *)&address, &size);
    while (connect(with_timeouts(socket(AF_UNIX, SOCK_STREAM, 0)), (struct sockaddr *)&address, size) == 0) continue;
    return -1;
}

static int filled_pipe(void) {
    int ends[2];
    return pipe(ends) == 0 && write(ends[1], &byte, 1) == 1 ? ends[0] : -1;
}

static aio_context_t aio_context(void) {
    aio_context_t context = 0;
    syscall(SYS_io_setup, 1, &context);
    return context;
}

/* Containers often forbid io_uring, and then there is no such wait to break. */
static long wait_for_io_uring(void) {
    long ring = syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0});
    return ring < 0 ? pause() : syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0L);
}

#define EACH_WAIT(X) \
    X(accept(listener(), NULL, NULL)) X(accept4(listener(), NULL, NULL, 0)) X(connect_until_the_backlog_is_full()) \
    X(recv(stuck(), &byte, 1, 0)) X(recvmsg(stuck(), &message.msg_hdr, 0)) X(recvmmsg(stuck(), &message, 1, 0, NULL)) \
    X(send(stuck(), &byte, 1, 0)) X(sendmsg(stuck(), &message.msg_hdr, 0)) X(sendmmsg(stuck(), &message, 1, 0)) \
    X(read(stuck(), &byte, 1)) X(readv(stuck(), &piece, 1)) X(preadv2(stuck(), &piece, 1, -1, 0)) \
    X(write(stuck(), &byte, 1)) X(writev(stuck(), &piece, 1)) X(pwritev2(stuck(), &piece, 1, -1, 0)) \
    X(sendfile(stuck(), open("/proc/self/exe", O_RDONLY), NULL, 1)) X(splice(filled_pipe(), NULL, stuck(), NULL, 1, 0)) \
    X(epoll_wait(epoll_create1(0), &event, 1, -1)) X(epoll_pwait(epoll_create1(0), &event, 1, -1, &no_signals)) \
    X(syscall(SYS_semop, semaphore, &take, 1)) X(semtimedop(semaphore, &take, 1, &long_time)) \
    X(sigwaitinfo(&no_signals, NULL)) X(sigtimedwait(&no_signals, NULL, &long_time)) \
    X(syscall(SYS_io_getevents, aio_context(), 1L, 1L, &completion, NULL)) \
    X(syscall(SYS_io_pgetevents, aio_context(), 1L, 1L, &completion, NULL, NULL)) \
    X(wait_for_io_uring()) X(nanosleep(&long_time, NULL)) X(pause())
#define NAME(call) #call,
#define MAKE(call) if (place++ == (long)which) sink = (int)call;

static const char *const names[] = {EACH_WAIT(NAME)};
enum { WAITS = sizeof names / sizeof *names };
static _Atomic int tids[WAITS], outcomes[WAITS];

static void *wait_once(void *which) {
    long place = 0;
    tids[(long)which] = gettid();
    EACH_WAIT(MAKE)
    outcomes[(long)which] = sink < 0 ? errno : -1;
    for (;;) pause();
}

static int is_asleep(int tid) {
    char path[64], state = 0;
    sprintf(path, "/proc/self/task/%d/stat", tid);
    FILE *file = fopen(path, "r");
    return file && (fscanf(file, "%*d %*s %c", &state), fclose(file), state == 'S');
}

static void await_sleep(void) {
    for (int i = 0; i < WAITS; i++) {
        while (!is_asleep(tids[i])) usleep(1000);
    }
}

int main(void) {
    semaphore = semget(IPC_PRIVATE, 1, 0600);
    pthread_t thread;
    for (long i = 0; i < WAITS; i++) pthread_create(&thread, NULL, wait_once, (void *)i);
    await_sleep();
    puts("ready");
    fflush(stdout);
    getchar();
    await_sleep();
    printf("returned:");
    for (int i = 0; i < WAITS; i++) {
        if (outcomes[i]) printf(" %s with %d;", names[i], outcomes[i]);
    }
    puts("");
    semctl(semaphore, 0, IPC_RMID);
}
