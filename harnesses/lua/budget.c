#include "budget.h"

#include <setjmp.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "lua.h"

enum {
  MAX_STEPS = 30000,
  STEPS_PER_HOOK = 100,
  BYTES_PER_STEP = 64,
  MAX_HEAP = 1 << 20,
  MAX_STRING = 4096, // bounds what one instruction or library call can do to a string
};

// Precedes each allocation, so that an abandoned state can be freed without running any of Lua.
struct block {
  LIST_ENTRY(block) links;
};

static LIST_HEAD(, block) blocks;
static size_t steps_left, heap_size;
static jmp_buf abandon;

void budget_spend(size_t steps) {
  if (steps > steps_left)
    longjmp(abandon, 1);
  steps_left -= steps;
}

void budget_spend_on_collection(void) { budget_spend(heap_size / BYTES_PER_STEP); }

static void on_instructions(lua_State *L, lua_Debug *unused) { budget_spend(STEPS_PER_HOOK); }

// For a new object, Lua passes its type in place of the old size.
static void *reallocate(void *unused, void *old, size_t old_size_or_type, size_t size) {
  size_t old_size = old ? old_size_or_type : 0;
  if (size > old_size) {
    int is_string = !old && old_size_or_type == LUA_TSTRING;
    if (size - old_size > MAX_HEAP - heap_size || (is_string && size > MAX_STRING)) {
      budget_spend_on_collection(); // Lua's answer to a refusal
      return NULL;
    }
    budget_spend(1 + (size - old_size) / BYTES_PER_STEP);
  }
  heap_size += size - old_size;

  struct block *block = old ? (struct block *)old - 1 : NULL;
  if (block)
    LIST_REMOVE(block, links);
  if (size == 0) {
    free(block);
    return NULL;
  }
  struct block *resized = realloc(block, sizeof *block + size);
  if (!resized)
    abort();
  LIST_INSERT_HEAD(&blocks, resized, links);
  return resized + 1;
}

void budget_run(lua_CFunction body) {
  steps_left = MAX_STEPS;
  heap_size = 0;
  if (setjmp(abandon)) {
    while (!LIST_EMPTY(&blocks))
      reallocate(NULL, LIST_FIRST(&blocks) + 1, 0, 0);
    return;
  }
  lua_State *L = lua_newstate(reallocate, NULL);
  lua_sethook(L, on_instructions, LUA_MASKCOUNT, STEPS_PER_HOOK); // coroutines inherit it
  lua_pushcfunction(L, body);
  lua_pcall(L, 0, 0, 0);
  lua_close(L);
  if (!LIST_EMPTY(&blocks))
    abort(); // Lua leaked, and the list would hide that from a leak checker
}
