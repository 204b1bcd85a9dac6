// Turns the annotations of include/kraken.h into scores, of which the fuzzer keeps the best for each place.
//
// Nothing here may call the C library: a sanitizer would intercept the call and judge it.
#include "scores.h"
#include "hooks.h"
#include "shim.h"

enum {
  // These mirror fuzzer/policy/src/feature.rs.
  DOMAIN = 3,
  LEVEL_BITS = 10,
  PLACE_BITS = 17,
  MAX_LEVEL = (1 << LEVEL_BITS) - 1,
  // A score is dropped if this many cells in a row are taken by others.
  MAX_PROBES = 8,
  // A value has a level of its own up to this.
  EXACT_VALUES = 512,
};

_Static_assert(sizeof(struct kraken_score_table) == 98308, "the table has one layout in C and in Rust");

static struct kraken_score_table own_table;
struct kraken_score_table *kraken_scores = &own_table;

// A target's threads may race on the table. Each index is read once and checked, so at worst a score is lost.
static inline void record(uint64_t place, unsigned level) {
  struct kraken_score_table *table = kraken_scores;
  const uint32_t slot =
      (DOMAIN << PLACE_BITS) | (uint32_t)((place * 0x9e3779b97f4a7c15U) >> (64 - PLACE_BITS));
  const uint32_t feature = (slot << LEVEL_BITS) | level;
  for (uint32_t probe = 0; probe < MAX_PROBES; probe++) {
    const uint32_t index = (slot + probe) % KRAKEN_SCORE_CELLS;
    const uint32_t held = table->cells[index];
    if (held == 0) {
      const uint32_t count = table->count % KRAKEN_SCORE_CELLS;
      table->used[count] = (uint16_t)index;
      table->count = count + 1;
    } else if (held >> LEVEL_BITS != slot) {
      continue;
    }
    table->cells[index] = feature > held ? feature : held;
    return;
  }
}

// One place for each pair of a site and a number.
static inline uint64_t place_of(uint32_t site, uint64_t number) {
  const uint64_t hash = (number + 1) * 0xff51afd7ed558ccdU;
  return hash ^ (hash >> 32) ^ site;
}

// A logarithm that has 2 to the power `bits` steps for each doubling, and is exact for small numbers.
static inline unsigned magnitude(uint64_t value, unsigned bits) {
  if (value >> bits == 0)
    return (unsigned)value;
  const unsigned shift = 63 - __builtin_clzll(value) - bits;
  return (shift << bits) + (unsigned)(value >> shift);
}

// Like `magnitude`, but exact below `limit`.
static inline unsigned exact_below(unsigned limit, uint64_t value, unsigned bits) {
  return value < limit ? (unsigned)value : limit + magnitude(value, bits) - magnitude(limit, bits);
}

// Nothing calls this but a library from an earlier release, for which hooks.h must keep its place.
KRAKEN_EXPORT KRAKEN_GATED void __kraken_unused(void) {}

// These mirror include/kraken.h.
enum annotation { MAXIMIZE, MINIMIZE, STATE };

KRAKEN_EXPORT void __kraken_annotate(uint32_t annotation, uint32_t site, uint64_t value) {
  const unsigned size = exact_below(EXACT_VALUES, value, 3);
  if (annotation == STATE)
    record(place_of(site, value), 1);
  else
    record(site, annotation == MAXIMIZE ? 1 + size : MAX_LEVEL - size);
}
