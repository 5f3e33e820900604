/* usage: lua_bugs overflow|freed|cleared ROUNDS. Link with Lua 5.4. Late in the script, a C function damages a session.
   Lua works on for a while, and the process then crashes. */
#include <stdlib.h>
#include <string.h>
#include "lauxlib.h"
#include "lua.h"
#include "lualib.h"
#define FN __attribute__((noinline))
static const char script[] =
    "local function round(n)\n"
    "  local words = {}\n"
    "  for i = 1, 300 do words[i] = ('%d-%d'):format(i * 7919 % 1009, n) end\n"
    "  table.sort(words)\n"
    "  return table.concat(words, ' '):gsub('%d+', '<%0>')\n"
    "end\n"
    "open()\n"
    "for n = 1, rounds do round(n) end\n"
    "plant(('x'):rep(300))\n"
    "for n = 1, rounds // 20 do round(n) end\n"
    "finish()\n";

struct session {
    char *name;
    long counts[4];
    void (*on_close)(struct session *);
};
static struct session *session;
static const char *bug;
static volatile size_t size_of_counts = sizeof session->counts + 8;

static void say_goodbye(struct session *closed) { closed->counts[0]++; }
FN void culprit_rename(const char *name) { session->counts[1] = (long)strlen(strcpy(session->name, name)); }
FN void culprit_expire(void) { free(session->name), free(session), size_of_counts = 0; }
FN void culprit_reset(long *counts) { memset(counts, 0, size_of_counts), size_of_counts = 0; }

static int open_session(lua_State *lua) {
    (void)lua;
    session = malloc(sizeof *session);
    *session = (struct session){.name = malloc(24), .on_close = say_goodbye};
    return 0;
}

static int plant(lua_State *lua) {
    if (strcmp(bug, "overflow") == 0) culprit_rename(lua_tostring(lua, 1));
    if (strcmp(bug, "freed") == 0) culprit_expire();
    if (strcmp(bug, "cleared") == 0) culprit_reset(session->counts);
    return 0;
}

static int finish(lua_State *lua) {
    session->on_close(session);
    return lua_gettop(lua);
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    bug = arguments[1];
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    lua_register(lua, "open", open_session);
    lua_register(lua, "plant", plant);
    lua_register(lua, "finish", finish);
    lua_pushinteger(lua, atoi(arguments[2]));
    lua_setglobal(lua, "rounds");
    int status = luaL_dostring(lua, script);
    lua_close(lua);
    return status;
}
