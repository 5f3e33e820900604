/* A process that has given up its rights cannot remove its ring file, and only marks it as ended. Other processes
   remove such files for it, so that a daemon which keeps replacing its workers does not fill the folder. */
#include "owner.h"

#include <fcntl.h>
#include <sys/file.h>

/* This bounds the time that a folder full of live processes' files can take. */
#define MOST_FILES_CHECKED 256

/* The kernel's struct linux_dirent64. */
struct listed {
    uint64_t inode, offset;
    uint16_t size;
    uint8_t type;
    char name[];
};

/* An exec marks its file before it knows whether it will succeed, so only the lock shows that the process is gone. */
static void remove_if_ended(long folder, const char *name, uint32_t exited_pid) {
    long file = SYSTEM_CALL(SYS_openat, folder, name, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0) return;
    struct {
        struct coretrace_block_header header;
        uint64_t threads;
        uint32_t pid, problems;
    } start = {{0}, 0, 0, 0};
    _Static_assert(sizeof start == offsetof(struct coretrace_process, threads_without_ring),
                   "the start of the registry");
    SYSTEM_CALL(SYS_read, file, &start, sizeof start);
    bool has_exited = exited_pid && start.pid == exited_pid;
    bool has_ended = start.header.magic == CORETRACE_PROCESS_MAGIC && (start.problems & CORETRACE_ENDED || has_exited);
    if (has_ended && SYSTEM_CALL(SYS_flock, file, LOCK_EX | LOCK_NB) == 0) SYSTEM_CALL(SYS_unlinkat, folder, name, 0);
    SYSTEM_CALL(SYS_close, file);
}

/* A ring file's name starts with its pid. A `pid` of 0 stands for any. */
static bool is_ring_name(const char *name, uint32_t pid) {
    uint32_t number = 0;
    for (const char *digit = name; *digit >= '0' && *digit <= '9'; digit++)
        number = number * 10 + (uint32_t)(*digit - '0');
    size_t length = strlen(name);
    return (!pid || number == pid) && length > 4 && strcmp(name + length - 4, ".ctr") == 0;
}

/* With a pid, it removes only the file of that child, which has exited, perhaps in a way that the recorder did not see.
 */
void coretrace_remove_ended_files(uint32_t exited_pid) {
    if (coretrace_settings.keeps_file) return;
    long folder = coretrace_open(coretrace_settings.folder, O_RDONLY | O_DIRECTORY), size = 0;
    if (folder < 0) return;
    uint64_t listing[40] = {0}; /* Room for the longest name, and small enough for a signal stack. */
    for (int checked = 0;
         checked < MOST_FILES_CHECKED && (size = SYSTEM_CALL(SYS_getdents64, folder, listing, sizeof listing)) > 0;) {
        for (long at = 0; at < size; checked++) {
            const struct listed *entry = (const void *)((const char *)listing + at);
            if (is_ring_name(entry->name, exited_pid)) remove_if_ended(folder, entry->name, exited_pid);
            at += entry->size;
        }
    }
    SYSTEM_CALL(SYS_close, folder);
}
