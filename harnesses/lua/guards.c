#include "guards.h"

#include <string.h>

#include "budget.h"
#include "lauxlib.h"
#include "lualib.h"

// The pattern matcher cannot be interrupted, so a search is paid for in advance, at its worst case.
enum { MAX_COMPARISONS = 1 << 22, COMPARISONS_PER_STEP = 512 };

// A guard's first upvalue is the function that it guards. Sharing the frame keeps names in error messages.
static int call_guarded(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(1))(L); }

// Each repetition, balance or back reference may try every length, from every start.
static size_t search_steps(lua_State *L) {
  size_t subject_length, pattern_length;
  luaL_checklstring(L, 1, &subject_length);
  const char *pattern = luaL_checklstring(L, 2, &pattern_length);
  size_t replacement_length = lua_type(L, 3) == LUA_TSTRING ? lua_rawlen(L, 3) : 0;
  double lengths = (double)subject_length + 1;
  double comparisons = lengths * (double)(pattern_length + replacement_length + 1);
  for (const char *c = pattern; c < pattern + pattern_length; c++) {
    if (*c == '?')
      comparisons *= 2;
    else if (*c == '*' || *c == '+' || *c == '-' || (*c == '%' && c[1] && strchr("b123456789", c[1])))
      comparisons *= lengths;
  }
  if (comparisons > MAX_COMPARISONS)
    luaL_error(L, "pattern too costly");
  return (size_t)(comparisons / COMPARISONS_PER_STEP);
}

static int guard_search(lua_State *L) {
  budget_spend(search_steps(L));
  return call_guarded(L);
}

static int guard_iterator(lua_State *L) {
  budget_spend(lua_tointeger(L, lua_upvalueindex(2)));
  lua_settop(L, 0);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_call(L, 0, LUA_MULTRET);
  return lua_gettop(L);
}

// It is the iterator that searches, on each call.
static int guard_gmatch(lua_State *L) {
  size_t steps = search_steps(L);
  call_guarded(L);
  lua_pushinteger(L, (lua_Integer)steps);
  lua_pushcclosure(L, guard_iterator, 2);
  return 1;
}

// Repeating the empty string takes time but no memory.
static int guard_rep(lua_State *L) {
  lua_Integer count = luaL_checkinteger(L, 2);
  budget_spend(count > 0 ? count / 16 : 0);
  return call_guarded(L);
}

static int guard_collectgarbage(lua_State *L) {
  budget_spend_on_collection();
  return call_guarded(L);
}

// Lua runs finalizers with hooks off, and only for objects that had __gc when their metatable was set.
static int guard_setmetatable(lua_State *L) {
  if (lua_istable(L, 2)) {
    lua_pushliteral(L, "__gc");
    luaL_argcheck(L, lua_rawget(L, 2) == LUA_TNIL, 2, "finalizers are not allowed");
    lua_pop(L, 1);
  }
  return call_guarded(L);
}

static int guard_load(lua_State *L) {
  if (lua_gettop(L) < 3)
    lua_settop(L, 3);
  lua_pushliteral(L, "t");
  lua_replace(L, 3);
  return call_guarded(L);
}

// Without an argument the seed would come from the clock.
static int guard_randomseed(lua_State *L) {
  luaL_checkany(L, 1);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_insert(L, 1);
  lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
  return lua_gettop(L);
}

static int discard(lua_State *L) { return 0; }

// Applies to the table on top of the stack.
static void guard(lua_State *L, const char *name, lua_CFunction function) {
  lua_getfield(L, -1, name);
  lua_pushcclosure(L, function, 1);
  lua_setfield(L, -2, name);
}

static void open_base(lua_State *L) {
  luaL_requiref(L, LUA_GNAME, luaopen_base, 1);
  guard(L, "collectgarbage", guard_collectgarbage);
  guard(L, "load", guard_load);
  guard(L, "setmetatable", guard_setmetatable);
  lua_register(L, "print", discard);
  lua_register(L, "warn", discard);
  lua_pushnil(L);
  lua_setglobal(L, "dofile");
  lua_pushnil(L);
  lua_setglobal(L, "loadfile");
}

static void open_string(lua_State *L) {
  luaL_requiref(L, LUA_STRLIBNAME, luaopen_string, 1);
  guard(L, "find", guard_search);
  guard(L, "match", guard_search);
  guard(L, "gsub", guard_search);
  guard(L, "gmatch", guard_gmatch);
  guard(L, "rep", guard_rep);
}

static void open_math(lua_State *L) {
  luaL_requiref(L, LUA_MATHLIBNAME, luaopen_math, 1);
  guard(L, "randomseed", guard_randomseed);
  lua_getfield(L, -1, "randomseed");
  lua_pushinteger(L, 1);
  lua_call(L, 1, 0);
}

void open_guarded_libraries(lua_State *L) {
  int top = lua_gettop(L);
  open_base(L);
  open_string(L);
  open_math(L);
  luaL_requiref(L, LUA_COLIBNAME, luaopen_coroutine, 1);
  luaL_requiref(L, LUA_TABLIBNAME, luaopen_table, 1);
  luaL_requiref(L, LUA_UTF8LIBNAME, luaopen_utf8, 1);
  lua_settop(L, top);
}
