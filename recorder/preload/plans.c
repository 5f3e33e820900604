/* Finds a module's plan in the cache beside this library, and has the planner make it if it is not there. */
#include "preload.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define HELPER_STACK_SIZE 4096

char coretrace_own_path[PATH_ROOM];
static size_t folder_length;
static uid_t folder_owner;

static int take_own_path(struct dl_phdr_info *module, size_t size, void *path) {
    (void)size;
    if (coretrace_is_own_module(module)) *(const char **)path = module->dlpi_name;
    return 0;
}

/* This library is FOLDER/PLATFORM/NAME. */
void coretrace_find_own_folder(void) {
    const char *path = "";
    struct stat status = {0};
    dl_iterate_phdr(take_own_path, (void *)&path);
    if (strlen(path) >= PATH_ROOM / 2 || SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, path, &status, 0) != 0) return;
    folder_length = (size_t)(stpcpy(coretrace_own_path, path) - coretrace_own_path);
    for (int slashes = 0; folder_length && slashes < 2;) slashes += coretrace_own_path[--folder_length] == '/';
    folder_owner = status.st_uid;
}

static char *in_folder(char *path, const char *name) {
    return stpcpy(mempcpy(path, coretrace_own_path, folder_length), name);
}

/* A plan is named by its module's build id and file size, since stripping or patching a file keeps its build id. A
   module without a build id is identified by its device, inode and time of change. */
static void name_plan(char *path, const struct dl_phdr_info *module, const struct stat *status) {
    size_t size = 0;
    const char *build_id = coretrace_find_note(module, "GNU", NT_GNU_BUILD_ID, &size);
    const uint64_t identity[] = {status->st_dev, status->st_ino, (uint64_t)status->st_ctim.tv_sec,
                                 (uint64_t)status->st_ctim.tv_nsec};
    char *end = in_folder(path, "/plans/");
    end = build_id && size && size <= 64 ? coretrace_put_hex(end, build_id, size)
                                         : coretrace_put_hex(end, identity, sizeof identity);
    coretrace_put_hex(stpcpy(end, "-"), &status->st_size, sizeof status->st_size);
}

/* Whether the file is still the one that the module was loaded from. A replacement shows in the first KiB, which has
   the headers and the build id. */
static bool is_file_of(long file, const struct dl_phdr_info *module) {
    char page[1024];
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD || segment->p_offset != 0 || segment->p_flags & PF_W) continue;
        size_t size = coretrace_least(sizeof page, segment->p_filesz);
        return SYSTEM_CALL(SYS_pread64, file, page, size, 0) == (long)size &&
               !memcmp(page, (const void *)(module->dlpi_addr + segment->p_vaddr), size);
    }
    return true;
}

struct errand {
    long module_file;
    char *words[4];
    _Alignas(16) char stacks[2][HELPER_STACK_SIZE];
};

/* Runs `function` in a child that shares this memory, and returns the child's pid once it has exited or called exec.
   glibc's `clone` will not do: before 2.25 its child overwrites the thread's id, which the two share. */
static long run_child(int (*function)(struct errand *), struct errand *errand, char *stack, long exit_signal) {
    long flags = CLONE_VM | CLONE_VFORK | exit_signal;
    if (!MAY_CALL(SYS_clone, flags, stack)) return -EPERM;
#ifdef __x86_64__
    long result = SYS_clone;
    __asm__ volatile("syscall\n test %%rax, %%rax\n jnz 1f\n"
                     "mov %%rdx, %%rdi\n call *%%rbx\n mov %[exit], %%eax\n syscall\n 1:"
                     : "+a"(result)
                     : "D"(flags), "S"(stack + HELPER_STACK_SIZE), "d"(errand), "b"(function), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "cc", "memory");
#else
    register long number __asm__("x8") = SYS_clone;
    register long result __asm__("x0") = flags;
    register char *top __asm__("x1") = stack + HELPER_STACK_SIZE;
    __asm__ volatile("svc 0\n cbnz x0, 1f\n"
                     "mov x0, %[errand]\n blr %[function]\n mov x8, %[exit]\n svc 0\n 1:"
                     : "+&r"(result)
                     : "r"(number), "r"(top), [errand] "r"(errand), [function] "r"(function), [exit] "i"(SYS_exit)
                     : "memory");
#endif
    return result;
}

static int become_planner(struct errand *errand) {
    if (errand->module_file == STDIN_FILENO)
        SYSTEM_CALL(SYS_fcntl, STDIN_FILENO, F_SETFD, 0);
    else
        SYSTEM_CALL(SYS_dup3, errand->module_file, STDIN_FILENO, 0);
    SYSTEM_CALL(SYS_close, STDOUT_FILENO);
    SYSTEM_CALL(SYS_close, STDERR_FILENO);
    return (int)SYSTEM_CALL(SYS_execve, errand->words[0], errand->words, errand->words + 3);
}

static int wait_for_planner(struct errand *errand) {
    long planner = run_child(become_planner, errand, errand->stacks[1], SIGCHLD);
    return planner > 0 && SYSTEM_CALL(SYS_wait4, planner, NULL, __WALL, NULL) < 0;
}

/* After unshare(CLONE_NEWPID) the first child is the namespace's init, and no other can start once that has exited. */
static bool has_own_pid_namespace_for_children(void) {
    struct stat own, childrens;
    if (SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &own, 0) != 0) return true;
    return SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid_for_children", &childrens, 0) == 0 &&
           own.st_ino == childrens.st_ino;
}

/* Runs the planner without the program noticing. A child that has called exec sends SIGCHLD and shows in the program's
   own waits, so a go-between that does neither starts the planner. Under a sandbox, nothing is started. */
static void run_planner(long module_file, char *plan_path) {
    static struct errand errand; /* Modules are prepared one at a time, under the loader's lock. */
    const struct coretrace_sandbox *sandbox = coretrace_sandbox;
    if (coretrace_may_have_unseen_filter ||
        (sandbox && (sandbox->used || sandbox->bans_on_all_calls || sandbox->has_unseen_filter)))
        return;
    if (!has_own_pid_namespace_for_children()) return;
    char planner[PATH_ROOM];
    in_folder(planner, "/planner");
    errand.module_file = module_file;
    memcpy(errand.words, (char *[]){planner, "plan", plan_path, NULL}, sizeof errand.words);
    uint64_t all = UINT64_MAX, mask = 0;
    if (SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof all) != 0) return;
    long child = run_child(wait_for_planner, &errand, errand.stacks[0], 0);
    if (child > 0) SYSTEM_CALL(SYS_wait4, child, NULL, __WCLONE, NULL);
    SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}

/* A plan is code that is about to run, so only the user who owns this library may be able to have written it. */
static long open_trusted(const char *path, struct coretrace_plan *header) {
    struct stat status = {0};
    long file = coretrace_open(path, O_RDONLY | O_NOFOLLOW);
    if (file < 0) return file;
    bool is_trusted = SYSTEM_CALL(SYS_fstat, file, &status) == 0 && status.st_uid == folder_owner &&
                      !(status.st_mode & (S_IWGRP | S_IWOTH));
    bool is_read = is_trusted && SYSTEM_CALL(SYS_pread64, file, header, sizeof *header, 0) == sizeof *header;
    if (is_read && header->magic == CORETRACE_PLAN_MAGIC && header->size == status.st_size) return file;
    SYSTEM_CALL(SYS_close, file);
    return -EINVAL;
}

/* Returns the plan's file, or a negative number. */
long coretrace_open_plan(const struct dl_phdr_info *module, struct coretrace_plan *header) {
    long file =
        folder_length ? coretrace_open(module->dlpi_name[0] ? module->dlpi_name : "/proc/self/exe", O_RDONLY) : -ENOENT;
    if (file < 0) return file;
    struct stat status = {0};
    long plan = -EINVAL;
    if (SYSTEM_CALL(SYS_fstat, file, &status) == 0 && is_file_of(file, module)) {
        char path[PATH_ROOM];
        name_plan(path, module, &status);
        plan = open_trusted(path, header);
        if (plan < 0 && SYSTEM_CALL(SYS_geteuid) == folder_owner) {
            run_planner(file, path);
            plan = open_trusted(path, header);
        }
    }
    SYSTEM_CALL(SYS_close, file);
    return plan;
}
