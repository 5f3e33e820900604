/* Finds a module's plan in the cache beside this library, and has the planner make it if it is not there. */
#include "preload.h"

#include <fcntl.h>
#include <sys/stat.h>

#define FAILURE_LASTS_SECONDS (24L * 60 * 60)
#define MAX_TEMPORARY_LENGTH 256

char coretrace_own_path[OWN_PATH_ROOM];
static size_t folder_length;
static char temporary_folder[MAX_TEMPORARY_LENGTH] = "/tmp";

static int take_own_path(struct dl_phdr_info *module, size_t size, void *path) {
    (void)size;
    if (coretrace_is_own_module(module)) *(const char **)path = module->dlpi_name;
    return 0;
}

/* This library is FOLDER/PLATFORM/NAME. */
void coretrace_find_own_folder(char **environment) {
    const char *temporary = coretrace_value_of(environment, "TMPDIR");
    if (temporary[0] == '/' && strlen(temporary) < sizeof temporary_folder) stpcpy(temporary_folder, temporary);
    const char *path = "";
    dl_iterate_phdr(take_own_path, (void *)&path);
    if (strlen(path) >= sizeof coretrace_own_path) return;
    folder_length = (size_t)(stpcpy(coretrace_own_path, path) - coretrace_own_path);
    for (int slashes = 0; folder_length && slashes < 2;) slashes += coretrace_own_path[--folder_length] == '/';
}

/* Whoever owns this library, or a negative number if it is out of reach. The first answer stays, in case the program
   changes its root. */
static long owner_of_folder(void) {
    static long owner = -1;
    struct stat status = {0};
    if (owner < 0 && SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, coretrace_own_path, &status, 0) == 0) owner = status.st_uid;
    return owner;
}

static char *in_folder(char *path, const char *name) {
    return stpcpy(mempcpy(path, coretrace_own_path, folder_length), name);
}

/* A plan is named by its module's build id and file size, since stripping or patching a file keeps its build id. A
   module without a build id is identified by its device, inode and time of change. The planner makes only a sketch if
   the name asks for one. */
static void name_plan(char *folder_end, const struct dl_phdr_info *module, const struct stat *status, bool is_whole) {
    size_t size = 0;
    const char *build_id = coretrace_find_note(module, "GNU", NT_GNU_BUILD_ID, &size);
    const uint64_t identity[] = {status->st_dev, status->st_ino, (uint64_t)status->st_ctim.tv_sec,
                                 (uint64_t)status->st_ctim.tv_nsec};
    char *end = stpcpy(folder_end, "/plans/");
    end = build_id && size && size <= 64 ? coretrace_put_hex(end, build_id, size)
                                         : coretrace_put_hex(end, identity, sizeof identity);
    end = coretrace_put_hex(stpcpy(end, "-"), &status->st_size, sizeof status->st_size);
    if (!is_whole) stpcpy(end, ".sketch");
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

/* A plan is code that is about to run, so only `owner` may be able to have written it. */
static long open_trusted(const char *path, uid_t owner, struct coretrace_plan *header) {
    struct stat status = {0};
    long file = coretrace_open(path, O_RDONLY | O_NOFOLLOW);
    if (file < 0) return file;
    bool is_trusted =
        SYSTEM_CALL(SYS_fstat, file, &status) == 0 && status.st_uid == owner && !(status.st_mode & (S_IWGRP | S_IWOTH));
    bool is_read = is_trusted && SYSTEM_CALL(SYS_pread64, file, header, sizeof *header, 0) == sizeof *header;
    if (is_read && header->magic == CORETRACE_PLAN_MAGIC && header->size == status.st_size) return file;
    SYSTEM_CALL(SYS_close, file);
    return -EINVAL;
}

static bool has_failed_lately(const char *marker, uid_t user) {
    struct stat status = {0};
    if (SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, marker, &status, AT_SYMLINK_NOFOLLOW) != 0) return false;
    struct timespec now = {0, 0};
    SYSTEM_CALL(SYS_clock_gettime, CLOCK_REALTIME, &now);
    return status.st_uid == user && now.tv_sec - status.st_mtim.tv_sec < FAILURE_LASTS_SECONDS;
}

/* A planner that fails leaves an empty file beside the plan's place, so that not every process waits for another. */
static long make_plan(long module_file, char *path, uid_t user, struct coretrace_plan *header) {
    char planner[PATH_ROOM], marker[PATH_ROOM];
    in_folder(planner, "/planner");
    uint64_t limits = coretrace_hash_of_limits();
    coretrace_put_hex(stpcpy(stpcpy(marker, path), ".failed-"), &limits, sizeof limits);
    if (has_failed_lately(marker, user) || !coretrace_run_planner(planner, module_file, path)) return -ENOENT;
    long plan = open_trusted(path, user, header);
    if (plan >= 0) return plan;
    SYSTEM_CALL(SYS_unlinkat, AT_FDCWD, marker, 0);
    long file = coretrace_open(marker, O_WRONLY | O_CREAT | O_EXCL);
    if (file >= 0) SYSTEM_CALL(SYS_close, file);
    return plan;
}

static char *put_decimal(char *end, uint32_t number) {
    uint32_t unit = 1;
    while (number / unit >= 10) unit *= 10;
    for (; unit; unit /= 10) *end++ = (char)('0' + number / unit % 10);
    *end = 0;
    return end;
}

/* A user who does not own this library keeps plans in TMPDIR/coretrace-UID, in a folder that is named like the
   library's. Returns the path's end, or null if someone else could write there. */
static char *in_users_folder(char *path, uid_t user) {
    char *end = put_decimal(stpcpy(stpcpy(path, temporary_folder), "/coretrace-"), user);
    struct stat status = {0};
    long error = SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW);
    bool is_own = S_ISDIR(status.st_mode) && status.st_uid == user && !(status.st_mode & (S_IWGRP | S_IWOTH));
    if (error != -ENOENT && !is_own) return NULL;
    size_t start = folder_length - 1;
    while (start && coretrace_own_path[start] != '/') start--;
    return mempcpy(end, coretrace_own_path + start, folder_length - start);
}

static long open_or_make(const struct dl_phdr_info *module, long file, const struct stat *status, bool is_whole,
                         struct coretrace_plan *header) {
    char path[PATH_ROOM];
    name_plan(in_folder(path, ""), module, status, is_whole);
    long plan = open_trusted(path, (uid_t)owner_of_folder(), header);
    if (plan >= 0) return plan;
    long user = SYSTEM_CALL(SYS_geteuid);
    if (user < 0) return plan;
    if (user != owner_of_folder()) {
        char *end = in_users_folder(path, (uid_t)user);
        if (!end) return plan;
        name_plan(end, module, status, is_whole);
        plan = open_trusted(path, (uid_t)user, header);
        if (plan >= 0) return plan;
    }
    return make_plan(file, path, (uid_t)user, header);
}

/* Returns the plan's file, or a negative number. Without `is_whole` it is a sketch: a header that tells only whether
   the module is in Go or may confine itself. */
long coretrace_open_plan(const struct dl_phdr_info *module, bool is_whole, struct coretrace_plan *header) {
    long file = owner_of_folder() >= 0 ? coretrace_open(coretrace_file_of(module), O_RDONLY) : -ENOENT;
    if (file < 0) return file;
    struct stat status = {0};
    bool is_unchanged = SYSTEM_CALL(SYS_fstat, file, &status) == 0 && is_file_of(file, module);
    long plan = is_unchanged ? open_or_make(module, file, &status, is_whole, header) : -EINVAL;
    SYSTEM_CALL(SYS_close, file);
    return plan;
}
