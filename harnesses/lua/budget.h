// Limits on the work and the memory of one Lua state.
#pragma once

#include <stddef.h>

struct lua_State;

// Calls `body` in a fresh state, in protected mode, and frees the state. Once the work is spent, the state is
// abandoned without raising a Lua error, so no pcall, message handler or coroutine can carry on.
void budget_run(int (*body)(struct lua_State *));

// Charges `steps`, each worth about one instruction. Does not return if that exceeds the budget.
void budget_spend(size_t steps);

// Charges for one walk over the whole heap.
void budget_spend_on_collection(void);
