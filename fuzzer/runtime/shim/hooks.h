// The functions that instrumented code calls, and the table through which a shared library reaches them.
#ifndef KRAKEN_HOOKS_H
#define KRAKEN_HOOKS_H

#include <stddef.h>
#include <stdint.h>

// A hook of this kind saves the registers itself, so that the code around an untaken call need not.
#define KRAKEN_GATED __attribute__((preserve_most))

// Each entry is a hook that returns nothing: its attributes, its name, its parameters, and those as
// arguments. Libraries outlive the program that they were built with, so entries may only be added, and only
// at the end.
// clang-format off
#define KRAKEN_HOOKS(HOOK) \
  HOOK(, __kraken_register, (uint8_t *a, uint8_t *b, uint8_t *c, uint8_t *d, uint8_t *e), (a, b, c, d, e)) \
  HOOK(, __sanitizer_cov_8bit_counters_init, (uint8_t *a, uint8_t *b), (a, b)) \
  HOOK(, __sanitizer_cov_pcs_init, (const uintptr_t *a, const uintptr_t *b), (a, b)) \
  HOOK(KRAKEN_GATED, __kraken_trace_integers, (uint32_t a, uint64_t b, uint64_t c, uint64_t d), (a, b, c, d)) \
  HOOK(KRAKEN_GATED, __kraken_trace_constant, (uint32_t a, uint64_t b, uint64_t c, uint64_t d), (a, b, c, d)) \
  HOOK(KRAKEN_GATED, __kraken_trace_switch, (uint32_t a, uint64_t b, const uint64_t *c), (a, b, c)) \
  HOOK(KRAKEN_GATED, __kraken_trace_memory, (uint32_t a, const uint8_t *b, const uint8_t *c, size_t d), (a, b, c, d)) \
  HOOK(KRAKEN_GATED, __kraken_trace_strings, (uint32_t a, const uint8_t *b, const uint8_t *c, size_t d), (a, b, c, d)) \
  HOOK(, __sanitizer_cov_trace_cmp1, (uint8_t a, uint8_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_cmp2, (uint16_t a, uint16_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_cmp4, (uint32_t a, uint32_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_cmp8, (uint64_t a, uint64_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_const_cmp1, (uint8_t a, uint8_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_const_cmp2, (uint16_t a, uint16_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_const_cmp4, (uint32_t a, uint32_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_const_cmp8, (uint64_t a, uint64_t b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_switch, (uint64_t a, const uint64_t *b), (a, b)) \
  HOOK(, __sanitizer_cov_trace_pc_indir, (uintptr_t a), (a)) \
  HOOK(, __kraken_start, (void), ()) \
  HOOK(, __kraken_request, (int a), (a)) \
  HOOK(KRAKEN_GATED, __kraken_unused, (void), ()) \
  HOOK(, __kraken_annotate, (uint32_t a, uint32_t b, uint64_t c), (a, b, c))
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define KRAKEN_FIELD(attributes, name, parameters, arguments) void(attributes * name) parameters;
// NOLINTEND(bugprone-macro-parentheses)

struct kraken_hooks {
  int (*loop)(unsigned limit);
  unsigned char *(*input)(void);
  unsigned (*input_len)(void);
  KRAKEN_HOOKS(KRAKEN_FIELD)
};

// The program announces its table in an ELF note, which no version script or linker flag hides. The note
// holds the table's distance from there, and its size.
struct kraken_note {
  uint32_t name_len;
  uint32_t content_len;
  uint32_t type;
  char name[8];
  int32_t distance;
  uint32_t table_len;
};

#endif
