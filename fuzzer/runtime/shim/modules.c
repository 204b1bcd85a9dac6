// Keeps the list of instrumented modules. Their constructors call in here, before `main` or in `dlopen`.
#define _GNU_SOURCE
#include "shim.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_MODULES = 4096 };

static struct kraken_range ranges[KRAKEN_RANGE_KINDS][MAX_MODULES];
static size_t range_counts[KRAKEN_RANGE_KINDS];
size_t kraken_range_total;
void (*kraken_on_counters)(uint8_t *start, uint8_t *stop);

extern uint8_t __start___libfuzzer_extra_counters[] __attribute__((weak, visibility("hidden")));
extern uint8_t __stop___libfuzzer_extra_counters[] __attribute__((weak, visibility("hidden")));

// Instrumented code lowers this to the address of its deepest frame. It stays 0 in other threads than the
// first.
KRAKEN_EXPORT __attribute__((weak, tls_model("initial-exec"))) _Thread_local uintptr_t __sancov_lowest_stack;

static uintptr_t stack_top;

void kraken_begin_stack_depth(void) {
  stack_top = (uintptr_t)__builtin_frame_address(0);
  __sancov_lowest_stack = stack_top;
}

size_t kraken_stack_depth(void) {
  // A coroutine's stack may lie anywhere, and says nothing about the depth of this one.
  enum { MAX_DEPTH = 1 << 30 };
  const size_t depth = stack_top - __sancov_lowest_stack;
  return depth < MAX_DEPTH ? depth : 0;
}

void kraken_add_range(enum kraken_range_kind kind, uint8_t *start, const uint8_t *stop) {
  if (start == stop)
    return;
  for (size_t i = 0; i < range_counts[kind]; i++)
    if (ranges[kind][i].start == start)
      return;
  if (range_counts[kind] == MAX_MODULES) {
    (void)fprintf(stderr, "kraken: more than %d instrumented libraries are loaded\n", MAX_MODULES);
    abort();
  }
  ranges[kind][range_counts[kind]++] = (struct kraken_range){start, (size_t)(stop - start)};
  kraken_range_total++;
}

struct kraken_range kraken_extra_counters(void) {
  uint8_t *start = __start___libfuzzer_extra_counters;
  return (struct kraken_range){start, (uintptr_t)__stop___libfuzzer_extra_counters - (uintptr_t)start};
}

__attribute__((constructor(101))) static void add_extra_counters(void) {
  kraken_add_range(KRAKEN_COUNTERS, __start___libfuzzer_extra_counters, __stop___libfuzzer_extra_counters);
}

const struct kraken_range *kraken_ranges(enum kraken_range_kind kind, size_t *count) {
  *count = range_counts[kind];
  return ranges[kind];
}

struct search {
  uintptr_t address;
  struct kraken_module found;
};

static int find_module(struct dl_phdr_info *module, size_t size, void *wanted) {
  struct search *search = wanted;
  (void)size;
  for (int i = 0; i < module->dlpi_phnum; i++) {
    const ElfW(Phdr) *part = &module->dlpi_phdr[i];
    if (part->p_type == PT_LOAD && search->address - module->dlpi_addr - part->p_vaddr < part->p_memsz) {
      search->found = (struct kraken_module){module->dlpi_addr, module->dlpi_name};
      return 1;
    }
  }
  return 0;
}

struct kraken_module kraken_module_at(uintptr_t address) {
  struct search search = {address, {0, "unknown"}};
  dl_iterate_phdr(find_module, &search);
  return search.found;
}

// Called by the constructor that the compiler plugin adds (region-pass/src/Linkage.cpp).
KRAKEN_EXPORT void __kraken_register(uint8_t *gate, uint8_t *marks, uint8_t *marks_end, uint8_t *tokens,
                                     uint8_t *tokens_end) {
  kraken_add_range(KRAKEN_GATE, gate, gate + 1);
  // The library may be loaded by the very execution that is being traced.
  *gate = kraken_log != NULL;
  kraken_add_range(KRAKEN_MARKS, marks, marks_end);
  kraken_add_range(KRAKEN_TOKENS, tokens, tokens_end);
}

KRAKEN_EXPORT void __sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *stop) {
  if (kraken_on_counters)
    kraken_on_counters(start, stop);
  else
    kraken_add_range(KRAKEN_COUNTERS, start, stop);
}

// The table of edge addresses stays in the file for tools; fuzzing has no use for it.
KRAKEN_EXPORT void __sanitizer_cov_pcs_init(const uintptr_t *start, const uintptr_t *stop) {
  (void)start;
  (void)stop;
}
