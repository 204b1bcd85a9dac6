// Lua with no limits, for harnesses/test to show that its hostile inputs work. Never fuzz this.
#include <stdint.h>

#include "lauxlib.h"
#include "lualib.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  lua_State *L = luaL_newstate();
  luaL_openlibs(L);
  if (luaL_loadbuffer(L, (const char *)data, size, "=input") == LUA_OK)
    lua_pcall(L, 0, 0, 0);
  lua_close(L);
  return 0;
}
