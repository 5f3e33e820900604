/* Under `coretrace run`, a dying process waits to be read, so that no core is needed. */
#include "owner.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SOCKET_NAME "/supervisor"
#define PATIENCE_SECONDS 30

/* Connects to the supervisor's socket in CORETRACE_DIR, which is out of reach after a chroot. */
static bool connect_in_folder(long line) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!coretrace_settings.folder[0] ||
        strlen(coretrace_settings.folder) + sizeof SOCKET_NAME > sizeof address.sun_path)
        return false;
    memcpy(stpcpy(address.sun_path, coretrace_settings.folder), SOCKET_NAME, sizeof SOCKET_NAME);
    return SYSTEM_CALL(SYS_connect, line, &address, sizeof address) == 0;
}

/* Connects to the supervisor's abstract socket, which is out of reach in another network namespace. */
static bool connect_by_name(long line) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *end = stpcpy(address.sun_path + 1, coretrace_settings.supervisor);
    return coretrace_settings.supervisor[0] &&
           SYSTEM_CALL(SYS_connect, line, &address, end - (const char *)&address) == 0;
}

static bool send_all(long line, const void *bytes, size_t size) {
    return !size || SYSTEM_CALL(SYS_sendto, line, bytes, size, MSG_NOSIGNAL, NULL, 0) == (long)size;
}

/* Returns when the supervisor hangs up. Safe in a signal handler. */
void coretrace_call_supervisor(const char *word, const void *details, size_t size) {
    if ((!coretrace_settings.folder[0] && !coretrace_settings.supervisor[0]) || !MAY_CALL(SYS_ppoll)) return;
    long line = SYSTEM_CALL(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* Running out of descriptors is a common cause of a crash. A dying process needs no input, so stdin is closed to
       make room for the socket. */
    bool is_dying = coretrace_process && coretrace_process->crash.ticks && coretrace_process->crash.signal;
    if (line == -EMFILE && is_dying && coretrace_settings.supervisor[0] && SYSTEM_CALL(SYS_close, STDIN_FILENO) == 0) {
        line = SYSTEM_CALL(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    }
    if (line < 0) return;
    if ((connect_in_folder(line) || connect_by_name(line)) && send_all(line, word, strlen(word) + 1) &&
        send_all(line, details, size)) {
        struct pollfd hang_up = {.fd = (int)line, .events = POLLIN};
        struct timespec left = {PATIENCE_SECONDS, 0};
        while (SYSTEM_CALL(SYS_ppoll, &hang_up, 1, &left, NULL, 0) == -EINTR) continue;
    }
    SYSTEM_CALL(SYS_close, line);
}
