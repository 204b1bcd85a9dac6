// Compiles the input as Lua source and runs it, within budget.h's limits and with guards.h's libraries.
// Seeds are fixed; only the addresses of objects, which Lua hashes and prints, can differ between runs.
#include <stdint.h>
#include <stdlib.h>

#include "budget.h"
#include "guards.h"
#include "lauxlib.h"

static const char *source;
static size_t source_size;

// Stands in for Lua's loader of binary chunks, which trusts them. Only a hole in the guards leads here.
void *luaU_undump(lua_State *L, void *stream, const char *name) { abort(); }

static int compile_and_run(lua_State *L) {
  if (luaL_loadbufferx(L, source, source_size, "=input", "t") == LUA_OK) {
    // Opened only now, because most inputs do not compile.
    open_guarded_libraries(L);
    lua_call(L, 0, 0);
  }
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  source = (const char *)data;
  source_size = size;
  budget_run(compile_and_run);
  return 0;
}
