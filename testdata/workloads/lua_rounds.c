/* Link with Lua 5.4. Runs one script again and again, and writes the number of each round to an Intel PT trace. */
#include "../intel_pt/value.h"
#include "lauxlib.h"
#include "lua.h"
#include "lualib.h"

static const char script[] =
    "local words = {}\n"
    "for i = 1, 40 do words[i] = ('%d-%d'):format(i * 7919 % 1009, i) end\n"
    "table.sort(words)\n"
    "pcall(error, table.concat(words, ' '):gsub('%d+', '<%0>'))\n";

int main(void) {
    lua_State *lua = luaL_newstate();
    luaL_openlibs(lua);
    luaL_loadstring(lua, script);
    for (volatile int round = 1; round <= 3; round++) {
        PTWRITE(round);
        lua_pushvalue(lua, -1);
        lua_call(lua, 0, 0);
    }
    FAULT();
}
