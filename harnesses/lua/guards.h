// The part of Lua's standard library that an input may use.
#pragma once

#include "lua.h"

// Opens the libraries that cannot reach the system, and guards each function that could outrun the budget.
void open_guarded_libraries(lua_State *L);
