// The calls that the recorder's history watches give the same results and errno, and their functions keep one address.
// flags:
// flags: -Wl,-z,now -no-pie -fno-pie
// flags: -fno-plt -D_FILE_OFFSET_BITS=64 -D_FORTIFY_SOURCE=2
// library: disposer.c
// compilers: gcc clang musl-gcc
#include "scenario.h"
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

int is_free(void (*function)(void *));

/* The library's own function, which has nothing but its name in common with libc's. */
double valloc_of_library(double first, double second) __asm__("valloc");

static pthread_mutex_t locks[100], checked;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static void *volatile kept;

#define SHOW(call) (errno = EDOM, sink = (call), printf("%s: %d, errno %d\n", #call, sink, errno))

FN static void unlock(void *mutex) { printf("cancelled, unlock: %d\n", pthread_mutex_unlock(mutex)); }

FN static void *wait_for_ever(void *unused) {
    pthread_mutex_lock(&checked);
    pthread_cleanup_push(unlock, &checked);
    for (;;) pthread_cond_wait(&never, &checked);
    pthread_cleanup_pop(0);
    return unused;
}

FN static void in_handler(int number) { close(open("missing", O_RDONLY + number - SIGUSR1)); }

FN static void *read_for_ever(void *ends) { return (void *)read(*(int *)ends, &(char){0}, 1); }

FN static void use_descriptors(void) {
    int ends[2];
    char text[4] = "";
    SHOW(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    SHOW(sendto(ends[1], "abc", 3, 0, NULL, 0) + recvfrom(ends[0], text, 3, MSG_WAITALL, NULL, NULL) + text[2]);
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, read_for_ever, ends);
    pthread_cancel(thread);
    SHOW((pthread_join(thread, &result), result == PTHREAD_CANCELED));
    SHOW(close(ends[0]) + close(ends[1]));
    SHOW(close(ends[0]));
    SHOW(write(ends[0], "x", 1));
    SHOW(close(-1) + dup2(-1, 90) + accept(-1, NULL, NULL));
    SHOW(pclose(popen("exit 3", "r")));
    SHOW(closedir(opendir(".")) + fclose(fmemopen(text, 3, "r")));
    FILE *sparse = tmpfile();
    SHOW(lseek(fileno(sparse), 0x1ffffffff, SEEK_SET) == 0x1ffffffff);
    SHOW(fclose(sparse));
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
    SHOW(pipe(ends) + dup(0) + (opendir(".") == NULL));
    setrlimit(RLIMIT_NOFILE, &limit);
}

int main(void) {
    SHOW(is_free(free));
    SHOW(dlsym(RTLD_DEFAULT, "free") == (void *)free);
    SHOW(dlsym(RTLD_NEXT, "is_free") != NULL);
    SHOW(valloc_of_library(1.5, 4) == 6);
    SHOW((free(kept = realloc(kept = calloc(3, 8), 100)), 0));
    volatile size_t huge = (size_t)1 << 62;
    SHOW((kept = malloc(huge)) == NULL);

    char *volatile unreadable = (char *)16;
    SHOW(open(unreadable, O_RDONLY));
    SHOW(fopen("missing", "r") == NULL);
    SHOW(getenv("NO_SUCH_NAME") == NULL);
    SHOW(mmap(NULL, 4096, PROT_READ, MAP_SHARED, -1, 0) == MAP_FAILED);
    SHOW(dlopen("libmissing.so", RTLD_NOW) == NULL && dlerror() != NULL ? (errno = 0) : 1);
    char path[64];
    snprintf(path, sizeof path, "/tmp/watched-%d", getpid());
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0500);
    struct stat status;
    SHOW(unlink(path) + ftruncate(file, 5000) + fstat(file, &status));
    printf("%o %ld\n", status.st_mode, (long)status.st_size);

    use_descriptors();

    for (int i = 0; i < 100; i++) pthread_mutex_lock(&locks[i]);
    SHOW(pthread_mutex_trylock(&locks[3]));
    SHOW(pthread_cond_timedwait(&never, &locks[3], &(struct timespec){0, 0}));
    for (int i = 0; i < 100; i++) pthread_mutex_unlock(&locks[i]);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&checked, &attributes);
    SHOW(pthread_mutex_unlock(&checked));
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_ever, NULL);
    pthread_cancel(thread);
    pthread_join(thread, NULL);

    signal(SIGUSR1, in_handler);
    raise(SIGUSR1);
    fflush(stdout);
    errno = EDOM;
    if (fork() == 0) {
        if (errno != EDOM || fork() == 0) _exit(1);
        wait(NULL);
        for (int i = 0; i < 30000; i++) free(kept = malloc(24));
        _exit(7);
    }
    printf("fork: errno %d\n", errno);
    int child = 0;
    wait(&child);
    printf("%d\n", child);
}
