// Included by every file of Lua, as LUA_USER_H.
#pragma once

#include "budget.h"

#define luai_makeseed(L) 0u
#define l_randomizePivot() 0u

// Runs on each entry into Lua's core, so it meters library loops that execute no Lua instruction, such as
// table.move over a huge range.
#define lua_lock(L) budget_spend(1)
#define lua_unlock(L) ((void)0)
