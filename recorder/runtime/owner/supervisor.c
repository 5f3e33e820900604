/* Under `coretrace run`, a crashing process waits to be read, so that no core is needed. */
#include "owner.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#define SOCKET_NAME "/supervisor"
#define PATIENCE_SECONDS 30

/* Returns when the supervisor hangs up. Safe in a signal handler. */
void coretrace_call_supervisor(const char *message) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(coretrace_settings.folder);
    if (length == 0 || length + sizeof SOCKET_NAME > sizeof address.sun_path) return;
    memcpy(stpcpy(address.sun_path, coretrace_settings.folder), SOCKET_NAME, sizeof SOCKET_NAME);
    if (!MAY_CALL(SYS_ppoll)) return;
    long line = SYSTEM_CALL(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (line < 0) return;
    if (SYSTEM_CALL(SYS_connect, line, &address, sizeof address) == 0 &&
        SYSTEM_CALL(SYS_sendto, line, message, strlen(message) + 1, MSG_NOSIGNAL, NULL, 0) > 0) {
        struct pollfd hang_up = {.fd = (int)line, .events = POLLIN};
        SYSTEM_CALL(SYS_ppoll, &hang_up, 1, (&(struct timespec){PATIENCE_SECONDS, 0}), NULL, 0);
    }
    SYSTEM_CALL(SYS_close, line);
}
