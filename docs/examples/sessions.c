/* A server whose reaper frees an idle session while the main thread still has a pointer to it. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define STEP __attribute__((noinline))

struct session {
    struct sockaddr_in *peer;
    long idle_seconds;
};

static struct sockaddr_in client = {.sin_port = 8080};
static struct session *table[4];

STEP struct session *open_session(int slot) {
    table[slot] = malloc(sizeof *table[slot]);
    if (!table[slot]) exit(1);
    *table[slot] = (struct session){&client, 90};
    return table[slot];
}

STEP void expire_idle(int slot) {
    free(table[slot]);
    table[slot] = NULL;
}

STEP void *sweep(void *unused) {
    pthread_setname_np(pthread_self(), "reaper");
    for (int slot = 0; slot < 4; slot++) {
        if (table[slot] && table[slot]->idle_seconds > 60) expire_idle(slot);
    }
    return unused;
}

STEP int port_of(const struct session *session) { return session->peer->sin_port; }

int main(void) {
    struct session *session = open_session(2);
    pthread_t reaper;
    pthread_create(&reaper, NULL, sweep, NULL);
    pthread_join(reaper, NULL);
    printf("replying to port %d\n", port_of(session));
}
