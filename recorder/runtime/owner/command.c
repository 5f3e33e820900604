/* Keeps the command line in the registry. A ring file holds no environment, so its reader cannot know which parts of
   the line are secrets. The values of environment variables therefore give way to their names here. */
#include "owner.h"

#define LONGEST_COMMAND (sizeof coretrace_process->command - 1)
/* Shorter values stay readable, as in src/base/secrets.rs. */
#define LEAST_SECRET 8
#define LEAST_SECRET_AT_CUT 4

/* Replaces `length` bytes at `at` with $ and the name, as far as the line has room. Returns the end of the name. */
static char *put_name(char *at, size_t length, const char *name, size_t name_length) {
    size_t room = (size_t)(coretrace_process->command + LONGEST_COMMAND - at) - 1;
    name_length = coretrace_least(name_length, room);
    size_t rest = coretrace_least(strlen(at + length), room - name_length);
    char *end = at + 1 + name_length;
    memmove(end, at + length, rest);
    end[rest] = 0;
    *at = '$';
    memcpy(at + 1, name, name_length);
    return end;
}

static void mask(char *at, const char *variable, bool is_cut) {
    const char *equals = strchr(variable, '=');
    if (!equals) return;
    const char *value = equals + 1;
    size_t length = strlen(value);
    bool is_path = *value == '/' || *value == '.' || *value == '~';
    if (length < LEAST_SECRET || is_path) return;
    while ((at = strchr(at, *value))) {
        size_t found = coretrace_least(strlen(at), length);
        bool is_enough = found == length || (is_cut && found >= LEAST_SECRET_AT_CUT);
        bool is_secret = is_enough && strncmp(at, value, found) == 0;
        at = is_secret ? put_name(at, found, variable, (size_t)(equals - variable)) : at + 1;
    }
}

void coretrace_keep_command(char **arguments, char **environment) {
    char *command = coretrace_process->command;
    size_t used = 0;
    for (char **word = arguments; word && *word && used + 1 < LONGEST_COMMAND; word++) {
        if (used) command[used++] = ' ';
        used = (size_t)(stpncpy(command + used, *word, LONGEST_COMMAND - used) - command);
    }
    /* The first word is the program, whose path every report gives. */
    char *others = strchr(command, ' ');
    for (char **variable = environment; others && variable && *variable; variable++) {
        mask(others, *variable, used == LONGEST_COMMAND);
    }
}
