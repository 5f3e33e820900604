// Every way to reach the allocator must agree on each block, also under the guard.
// flags:
// flags: -fno-plt -Wl,-z,now
// flags: -no-pie -fno-pie
// flags: -DSHARED_ALLOCATOR -Wl,--no-as-needed -l:libjemalloc.so.2
// flags: -DSHARED_ALLOCATOR -Wl,--no-as-needed -l:libtcmalloc_minimal.so.4
// flags: -DSHARED_ALLOCATOR -DOWN_NAMES -l:libjemalloc.so.2
// compilers: gcc
// cpus: x86-64
// plugin: deep_free.c
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void (*volatile stored_free)(void *) = free;
static volatile size_t huge = SIZE_MAX / 2, nothing;

static void use_all_of(char *block) {
    memset(block, 1, malloc_usable_size(block));
    stored_free(block);
}

static void sizes_and_alignments(void) {
    for (size_t size = 0; size < 20000; size += 1 + size / 3) {
        for (size_t alignment = 8; alignment <= 8192; alignment *= 4) {
            void *block = NULL;
            assert(posix_memalign(&block, alignment, size) == 0 && (uintptr_t)block % alignment == 0);
            use_all_of(block);
        }
        char *zeros = calloc(1, size + 1);
        assert(!zeros[0] && !zeros[size] && (size < 16 || (uintptr_t)zeros % 16 == 0));
        use_all_of(zeros);
    }
    void *block = NULL;
    printf("%d %d\n", posix_memalign(&block, 24, 8), !calloc(huge, huge));
    errno = 0;
    printf("%d", !malloc(huge));
    printf(" %d %d\n", errno, !realloc(malloc(8), nothing));
}

static void growth(void) {
    char *text = NULL;
    for (size_t size = 1; size < 300000; size += 1 + size / 64) {
        text = size % 2 ? realloc(text, size) : reallocarray(text, size, 1);
        assert(size == 1 || text[0] == 'a');
        text[0] = text[size - 1] = 'a';
    }
    assert(!realloc(text, huge) && text[0] == 'a');
    free(text);
    size_t room = 2;
    char *line = malloc(room), lines[] = "a line that the C library needs more room for\n";
    FILE *stream = fmemopen(lines, strlen(lines), "r");
    printf("%zd %s", getline(&line, &room, stream), "bytes\n");
    fclose(stream);
    free(line);
}

static void lookups(void) {
    assert(dlsym(RTLD_DEFAULT, "free") == (void *)free);
#ifndef SHARED_ALLOCATOR
    void *libc = dlopen("libc.so.6", RTLD_NOW), *plugin = dlopen("libdeep_free.so", RTLD_LAZY | RTLD_DEEPBIND);
    ((void (*)(void *))dlsym(libc, "free"))(strdup("by its handle"));
    ((void (*)(void *))dlsym(libc, "__libc_free"))(strdup("by another name"));
    ((void (*)(void *))dlsym(plugin, "release"))(strdup("bound deeply"));
    assert(!dlopen("libmissing.so", RTLD_NOW) && dlerror());
#endif
#ifdef OWN_NAMES
    void sdallocx(void *block, size_t size, int flags);
    sdallocx(malloc(40), 40, 0);
#endif
}

static void *churn(void *shared) {
    for (size_t i = 0; i < 2000; i++) free(__atomic_exchange_n((void **)shared, malloc(i % 200), __ATOMIC_ACQ_REL));
    return NULL;
}

static void threads_and_forks(void) {
    void *shared = NULL;
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, churn, &shared);
    for (int i = 0, status = 0; i < 5; i++) {
        void *own = malloc(8);
        if (fork() == 0) _exit(churn(&own) != NULL);
        assert(wait(&status) > 0 && status == 0);
    }
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

int main(void) {
    sizes_and_alignments();
    growth();
    lookups();
    threads_and_forks();
    char *page = aligned_alloc(4096, 4096);
    assert(mprotect(page, 4096, PROT_READ) == 0);
    assert(setrlimit(RLIMIT_AS, &(struct rlimit){4UL << 30, 4UL << 30}) == 0);
    assert(mmap(NULL, 1 << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}
