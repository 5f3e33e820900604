/* A member is cleared or overrun, and other code later follows it. */
#include "cases.h"

struct config {
    long port;
};
struct buffer {
    char *data;
    size_t length;
};
struct server {
    long id;
    struct config *config;
    FILE *log;
    struct buffer output;
    int is_idle;
};
struct user {
    char name[16];
    struct config *home;
};
struct history {
    int samples[4];
    struct config *owner;
};

static struct config defaults = {80};
static struct server *servers[2];
static const char *volatile input = "a-rather-long-user-name";
static volatile int never, always = 1;

FN static struct server *new_server(void) {
    struct server *server = malloc(sizeof *server);
    server->config = NULL, server->log = NULL, server->output.data = NULL, server->is_idle = 0;
    return server;
}
FN static void configure(struct server *server) { server->config = malloc(sizeof defaults); server->output.data = strdup("ok"); }
FN static struct server *started(void) { struct server *server = new_server(); configure(server); WORK(); return server; }
FN static long serve(struct server *server) { return server->config->port + sink; }
FN static void reload(struct server *server) { server->config = NULL; WORK(); }

FN static void cleared(void) { struct server *server = started(); reload(server); kept = started(); churn(20); sink = serve(server); }

FN static void reload_first(void) { reload(servers[0]); WORK(); }
FN static void by_a_thread(void) { servers[0] = started(); in_thread("admin", reload_first); sink = serve(servers[0]); }

FN static void unload(struct server *server) { if (server && server->config) { sink = server->config->port; server->config = NULL; } }
FN static void unless_null(void) { struct server *server = started(); unload(server); sink = serve(server); }

FN static void expire(void) {
    for (int i = 0; i <= always; i++) if (servers[i]->is_idle) { free(servers[i]->config); servers[i]->config = NULL; }
    WORK();
}
FN static void shown_by_a_free(void) { servers[0] = started(), servers[1] = started(); servers[1]->is_idle = 1; expire(); sink = serve(servers[1]); }

FN static void maybe_reload(struct server *server) { if (never) server->config = NULL; WORK(); }
FN static void branch_not_taken(void) { struct server *server = new_server(); maybe_reload(server); sink = serve(server); }

FN static void before_it_was_made(void) { reload(started()); sink = serve(new_server()); }

FN static void maybe_configure(struct server *server) { if (never) server->config = &defaults; WORK(); }
FN static void next_one_never_set(void) {
    struct server *first = started(), *second = new_server();
    reload(first);
    maybe_configure(second);
    sink = serve(second);
}

struct node {
    struct node *next;
};
FN static void detach(struct node *node) { node->next = NULL; WORK(); }
FN static void third_of(struct node *node) { kept = node->next->next; WORK(); }
FN static void end_of_a_list(void) { struct node *last = calloc(1, sizeof *last), other; detach(&other); third_of(last); WORK(); }

FN static void wipe(struct server *server) { memset(server, 0, sizeof *server); WORK(); }
FN static void wiped(void) { struct server *server = started(); wipe(server); sink = serve(server); }

FN static void reset_buffer(struct buffer *buffer) { buffer->data = NULL; WORK(); }
FN static void flush(struct server *server) { sink = strlen(server->output.data); WORK(); }
FN static void inner_struct(void) { struct server *server = started(); reset_buffer(&server->output); flush(server); WORK(); }

FN static void open_log(struct server *server) { server->log = fopen("/dev/null", "w"); WORK(); }
FN static void close_log(struct server *server) { fclose(server->log); server->log = NULL; }
FN static void log_line(struct server *server) { fprintf(server->log, "%d\n", sink); WORK(); }
FN static void in_the_library(void) { struct server *server = started(); open_log(server); close_log(server); log_line(server); WORK(); }

FN static void trim(struct buffer *buffer) { buffer->data += always; }
FN static void drop(struct buffer *buffer) { free(buffer->data); WORK(); }
FN static void advanced(void) { struct server *server = started(); trim(&server->output); drop(&server->output); WORK(); }

FN static void copy_text(char *to) { strcpy(to, input); WORK(); }
FN static void set_name(struct user *user) { copy_text(user->name); WORK(); }
FN static long port_of(struct user *user) { return user->home->port + sink; }
FN static void text_in_struct(void) { struct user *user = malloc(sizeof *user); user->home = &defaults; set_name(user); sink = port_of(user); }

FN static void record(struct history *history, int count) { for (int i = 0; i < count; i++) history->samples[i] = 500 + i; }
FN static long owner_of(struct history *history) { return history->owner->port + sink; }
FN static void numbers_in_struct(void) { struct history history = {.owner = &defaults}; record(&history, 5 + always); sink = owner_of(&history); }

/* The compiler chooses the order of the globals. */
char before_them[64];
struct config *below;
char banner[16];
struct config *above;
char after_them[64];
FN static void set_banner(void) { strcpy(banner, input); strcat(banner, input); WORK(); }
FN static void text_in_globals(void) { below = above = &defaults; set_banner(); sink = below->port + above->port; }

FN static void new_buffer(struct buffer *buffer) { buffer->data = malloc(8); buffer->length = 0; }
FN static void append(struct buffer *buffer) { memcpy(buffer->data + buffer->length, input, strlen(input)); buffer->length += strlen(input); }
FN static void block_in_member(void) {
    struct buffer first, second;
    new_buffer(&first), new_buffer(&second);
    append(&first), append(&first);
    drop(&second);
}

struct session {
    int id, status;
    struct config *config;
    char path[120];
};
FN static struct session *new_session(void) { struct session *session = malloc(sizeof *session); session->config = &defaults; return session; }
FN static void recycle(struct session *session) { int id = session->id; memset(session, 0, sizeof *session); session->id = id; }
FN static long listening_port(struct session *session) { return session->config->port + sink; }
FN static void recycled(void) { struct session *session = new_session(); recycle(session); sink = listening_port(session); }

MAIN(CASE(recycled), CASE(cleared), CASE(by_a_thread), CASE(unless_null), CASE(shown_by_a_free), CASE(branch_not_taken),
     CASE(before_it_was_made), CASE(next_one_never_set), CASE(end_of_a_list), CASE(wiped), CASE(inner_struct), CASE(in_the_library), CASE(advanced), CASE(text_in_struct),
     CASE(numbers_in_struct), CASE(text_in_globals), CASE(block_in_member))
