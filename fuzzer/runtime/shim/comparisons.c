// Records the operands of comparisons, for the few executions that are traced.
//
// Nothing here may call the C library: a sanitizer would intercept the call and judge it.
#include "hooks.h"
#include "shim.h"

#include <stdbool.h>

enum {
  OPERAND_BYTES = 32,
  SITES = 4096,
  LOGGED_BYTES = 8192,
  MAX_INTEGERS = 4096,
  MAX_BYTES = 1024,
  // What one site may log in one execution, so that a loop cannot fill the log.
  RATION = 32,
  TABLE_RATION = 128,
  CASES_AT_ONCE = 32,
  PAGE_BYTES = 4096,
};

// These three mirror fuzzer/components/src/comparisons.rs.
struct integer_comparison {
  uint64_t wanted;
  uint64_t actual;
  uint32_t site;
  uint8_t width;
  uint8_t constant;
};

struct bytes_comparison {
  uint8_t operands[2][OPERAND_BYTES];
  uint32_t site;
  uint8_t lens[2];
  uint8_t terminated;
};

struct kraken_comparison_log {
  uint32_t integer_count;
  uint32_t bytes_count;
  uint8_t rations[SITES];
  uint8_t logged[LOGGED_BYTES];
  struct integer_comparison integers[MAX_INTEGERS];
  struct bytes_comparison bytes[MAX_BYTES];
};

_Static_assert(sizeof(struct kraken_comparison_log) == 184328, "the log has one layout in C and in Rust");

// A target's threads may race on the log. Each index is read once and checked, so at worst an entry is lost.
struct kraken_comparison_log *volatile kraken_log;
// The first operand of the last entry, if an interceptor has just logged that.
static const uint8_t *intercepted;
// Varies which cases of a large switch are logged.
static uint32_t rotation;

void kraken_trace_into(struct kraken_comparison_log *log) {
  kraken_log = log;
  intercepted = NULL;
  size_t count = 0;
  const struct kraken_range *gates = kraken_ranges(KRAKEN_GATE, &count);
  for (size_t i = 0; i < count; i++)
    *gates[i].start = log != NULL;
}

static inline uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 32);
}

static inline bool has_ration(const struct kraken_comparison_log *log, uint32_t site, uint8_t ration) {
  return log && log->rations[site % SITES] < ration;
}

// Charges the site for a comparison, unless one with this hash was logged already.
static inline bool is_fresh(struct kraken_comparison_log *log, uint32_t site, uint64_t hash) {
  uint8_t *byte = &log->logged[(hash >> 3) % LOGGED_BYTES];
  const uint8_t bit = 1U << (hash % 8);
  if (*byte & bit)
    return false;
  *byte |= bit;
  log->rations[site % SITES]++;
  return true;
}

static inline void log_integers(struct integer_comparison entry, uint8_t ration) {
  struct kraken_comparison_log *log = kraken_log;
  if (entry.wanted == entry.actual || !has_ration(log, entry.site, ration))
    return;
  const uint32_t index = log->integer_count;
  if (index < MAX_INTEGERS &&
      is_fresh(log, entry.site, mix(mix(mix(0, entry.site), entry.wanted), entry.actual))) {
    log->integers[index] = entry;
    log->integer_count = index + 1;
  }
}

static inline void on_integers(uint32_t site, uint64_t first, uint64_t second, uint64_t width,
                               bool constant) {
  log_integers((struct integer_comparison){first, second, site, (uint8_t)width, constant}, RATION);
}

// `table` holds the number of cases, their width in bits, and the cases.
static inline void log_switch(uint32_t site, uint64_t value, const uint64_t *table) {
  struct kraken_comparison_log *log = kraken_log;
  if (!has_ration(log, site, TABLE_RATION) || !is_fresh(log, site, mix(mix(1, site), value)))
    return;
  const uint64_t cases = table[0];
  const uint64_t first = cases > CASES_AT_ONCE ? mix(site, rotation++) % cases : 0;
  const uint8_t width = (uint8_t)((table[1] + 7) / 8);
  for (uint64_t i = 0; i < cases && i < CASES_AT_ONCE; i++)
    log_integers((struct integer_comparison){table[2 + ((first + i) % cases)], value, site, width, true},
                 TABLE_RATION);
}

// A `strncmp` may have stopped before the end of a string that has none, so nothing is read from the next
// page.
static inline bool is_string_byte(const uint8_t *string, size_t at) {
  return (at == 0 || (uintptr_t)(string + at) % PAGE_BYTES != 0) && string[at] != 0;
}

// What is compared: the bytes, the most of them that may be read, and whether a NUL ends them.
struct operands {
  const uint8_t *bytes[2];
  size_t limits[2];
  bool terminated;
};

// Returns whether it has added an entry.
static inline bool log_bytes(uint32_t site, struct operands operands) {
  struct kraken_comparison_log *log = kraken_log;
  if (!has_ration(log, site, TABLE_RATION))
    return false;
  const uint32_t index = log->bytes_count;
  if (index >= MAX_BYTES)
    return false;
  struct bytes_comparison *entry = &log->bytes[index];
  uint64_t hashes[2] = {site, site};
  for (int side = 0; side < 2; side++) {
    const uint8_t *bytes = operands.bytes[side];
    uint8_t len = 0;
    for (; len < OPERAND_BYTES && len < operands.limits[side] &&
           (!operands.terminated || is_string_byte(bytes, len));
         len++) {
      entry->operands[side][len] = bytes[len];
      hashes[side] = mix(hashes[side] + 1, bytes[len]);
    }
    entry->lens[side] = len;
  }
  entry->site = site;
  entry->terminated = operands.terminated;
  const bool is_new = hashes[0] != hashes[1] && is_fresh(log, site, mix(hashes[0] << 1, hashes[1]));
  if (is_new)
    log->bytes_count = index + 1;
  return is_new;
}

// The plugin's hook follows the call that an interceptor has logged. It replaces that entry, since reports
// know its site.
static inline void log_after_call(uint32_t site, struct operands operands) {
  struct kraken_comparison_log *log = kraken_log;
  const uint32_t count = log ? log->bytes_count : 0;
  if (intercepted == operands.bytes[0] && count > 0)
    log->bytes_count = count - 1;
  intercepted = NULL;
  log_bytes(site, operands);
}

// The hooks that the compiler plugin calls (region-pass/src/GateComparisons.cpp).
#define GATED_HOOK KRAKEN_EXPORT KRAKEN_GATED void

GATED_HOOK __kraken_trace_integers(uint32_t site, uint64_t first, uint64_t second, uint64_t width) {
  on_integers(site, first, second, width, false);
}

GATED_HOOK __kraken_trace_constant(uint32_t site, uint64_t constant, uint64_t value, uint64_t width) {
  on_integers(site, constant, value, width, true);
}

GATED_HOOK __kraken_trace_switch(uint32_t site, uint64_t value, const uint64_t *table) {
  log_switch(site, value, table);
}

GATED_HOOK __kraken_trace_memory(uint32_t site, const uint8_t *first, const uint8_t *second, size_t len) {
  log_after_call(site, (struct operands){{first, second}, {len, len}, false});
}

GATED_HOOK __kraken_trace_strings(uint32_t site, const uint8_t *first, const uint8_t *second, size_t limit) {
  log_after_call(site, (struct operands){{first, second}, {limit, limit}, true});
}

// SanitizerCoverage's own hooks, which objects built by plain clang call. A site is the distance from
// here to the caller, which does not change with the program's load address.
#define CALLER_SITE ((uint32_t)((uintptr_t)__builtin_return_address(0) - (uintptr_t)kraken_trace_into))

// An interpreter makes all its comparisons at one site, whose ration would be used up at once. So each
// constant counts as a site, and the other comparisons are spread over a few.
static inline uint32_t spread_site(uint32_t site, uint64_t first, bool constant) {
  enum { VARIABLE_SITES = 16 };
  return kraken_interpreter_signal ? (uint32_t)mix(site, constant ? first : first % VARIABLE_SITES) : site;
}

#define PLAIN_HOOK(name, type, constant)                                                                     \
  KRAKEN_EXPORT void __sanitizer_cov_trace_##name(type first, type second) {                                 \
    if (kraken_log)                                                                                          \
      on_integers(spread_site(CALLER_SITE, first, constant), first, second, sizeof(type), constant);         \
  }

PLAIN_HOOK(cmp1, uint8_t, false)
PLAIN_HOOK(cmp2, uint16_t, false)
PLAIN_HOOK(cmp4, uint32_t, false)
PLAIN_HOOK(cmp8, uint64_t, false)
PLAIN_HOOK(const_cmp1, uint8_t, true)
PLAIN_HOOK(const_cmp2, uint16_t, true)
PLAIN_HOOK(const_cmp4, uint32_t, true)
PLAIN_HOOK(const_cmp8, uint64_t, true)

KRAKEN_EXPORT void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *table) {
  log_switch(CALLER_SITE, value, table);
}

// A sanitizer's interceptors call these after the C library's functions, and so do those in interceptors/.
static inline void log_intercepted(const void *caller, struct operands operands) {
  if (!kraken_log)
    return;
  // A language's runtime may give a small number for the caller, which does not move with the load address.
  const uintptr_t base = (uintptr_t)caller > UINT32_MAX ? (uintptr_t)kraken_trace_into : 0;
  intercepted = log_bytes((uint32_t)((uintptr_t)caller - base), operands) ? operands.bytes[0] : NULL;
}

size_t (*kraken_on_comparison)(uintptr_t caller, const void *first, const void *second, size_t limit);

#define BOUNDED_HOOK(name, terminated)                                                                       \
  KRAKEN_EXPORT void __sanitizer_weak_hook_##name(void *caller, const void *first, const void *second,       \
                                                  size_t limit, int result) {                                \
    const size_t first_limit =                                                                               \
        kraken_on_comparison ? kraken_on_comparison((uintptr_t)caller, first, second, limit) : limit;        \
    if (result != 0)                                                                                         \
      log_intercepted(caller, (struct operands){{first, second}, {first_limit, limit}, terminated});         \
  }

#define STRING_HOOK(name, type, is_miss)                                                                     \
  KRAKEN_EXPORT void __sanitizer_weak_hook_##name(void *caller, const void *first, const void *second,       \
                                                  type result) {                                             \
    if (is_miss)                                                                                             \
      log_intercepted(caller, (struct operands){{first, second}, {SIZE_MAX, SIZE_MAX}, true});               \
  }

BOUNDED_HOOK(memcmp, false)
BOUNDED_HOOK(strncmp, true)
BOUNDED_HOOK(strncasecmp, true)
STRING_HOOK(strcmp, int, result != 0)
STRING_HOOK(strcasecmp, int, result != 0)
STRING_HOOK(strstr, const char *, !result)
STRING_HOOK(strcasestr, const char *, !result)

// The needle is logged as if it had been compared with the start of the haystack.
KRAKEN_EXPORT void __sanitizer_weak_hook_memmem(void *caller, const void *haystack, size_t haystack_len,
                                                const void *needle, size_t needle_len, const void *result) {
  const size_t compared = haystack_len < needle_len ? haystack_len : needle_len;
  if (!result)
    log_intercepted(caller, (struct operands){{haystack, needle}, {compared, needle_len}, false});
}

KRAKEN_EXPORT void __sanitizer_cov_trace_pc_indir(uintptr_t callee) { (void)callee; }

// Objects that were built with `trace-pc-guard` link, as with clang, but give no coverage. `kraken` warns of
// them.
KRAKEN_EXPORT __attribute__((weak)) void __sanitizer_cov_trace_pc_guard(const uint32_t *guard) {}
KRAKEN_EXPORT __attribute__((weak)) void __sanitizer_cov_trace_pc_guard_init(const uint32_t *start,
                                                                             const uint32_t *stop) {}
