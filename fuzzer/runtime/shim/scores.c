// Turns what an execution does into scores, of which the fuzzer keeps the best for each place.
//
// Nothing here may call the C library: a sanitizer would intercept the call and judge it.
#include "scores.h"
#include "hooks.h"
#include "shim.h"

enum {
  // These mirror fuzzer/policy/src/feature.rs.
  LEVEL_BITS = 10,
  PLACE_BITS = 17,
  MAX_LEVEL = (1 << LEVEL_BITS) - 1,
  // A score is dropped if this many cells in a row are taken by others.
  MAX_PROBES = 8,
  // A gap, and an annotation's value, have a level of their own up to these.
  EXACT_GAPS = 32,
  EXACT_VALUES = 512,
  // The end of a block is sought this many bytes beyond a copy.
  MAX_ROOM = 256,
};

_Static_assert(sizeof(struct kraken_score_table) == 98312, "the table has one layout in C and in Rust");

static struct kraken_score_table own_table;
struct kraken_score_table *kraken_scores = &own_table;

// A target's threads may race on the table. Each index is read once and checked, so at worst a score is lost.
static inline void record(enum kraken_domain domain, uint64_t place, unsigned level) {
  struct kraken_score_table *table = kraken_scores;
  const uint32_t slot =
      (domain << PLACE_BITS) | (uint32_t)((place * 0x9e3779b97f4a7c15U) >> (64 - PLACE_BITS));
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

static inline unsigned nearness(uint64_t gap) { return MAX_LEVEL - exact_below(EXACT_GAPS, gap, 1); }

// The distance between two integers of `width` bytes, whether they are signed or not.
static inline uint64_t distance(uint64_t first, uint64_t second, unsigned width) {
  const uint64_t mask = width < 8 ? ((uint64_t)1 << (8 * width)) - 1 : UINT64_MAX;
  const uint64_t up = (second - first) & mask;
  const uint64_t down = (first - second) & mask;
  return up < down ? up : down;
}

void kraken_score_integers(uint32_t site, uint64_t first, uint64_t second, unsigned width, bool is_limit) {
  if (is_limit && kraken_wants(KRAKEN_LIMITS))
    record(KRAKEN_LIMITS, site, nearness(distance(first, second, width)));
  // Blind mutation soon satisfies a comparison of single bytes.
  if (width > 1 && kraken_wants(KRAKEN_COMPARISONS)) {
    record(KRAKEN_COMPARISONS, place_of(site, 0), nearness(distance(first, second, width)));
    record(KRAKEN_COMPARISONS, place_of(site, 1), MAX_LEVEL - __builtin_popcountll(first ^ second));
  }
}

// The linker puts these at the two ends of the program.
extern const uint8_t __executable_start[] __attribute__((weak));
extern const uint8_t _end[] __attribute__((weak));

// An operand in the program's own data is part of the place, so that a loop over keywords has a goal for
// each.
void kraken_score_prefix(uint32_t site, const uint8_t *const operands[2], size_t equal) {
  uintptr_t offset = 0;
  for (int side = 0; side < 2; side++) {
    const uintptr_t address = (uintptr_t)operands[side];
    if (address >= (uintptr_t)__executable_start && address < (uintptr_t)_end)
      offset += address - (uintptr_t)__executable_start;
  }
  record(KRAKEN_COMPARISONS, place_of(site, offset), (unsigned)equal);
}

const uint8_t *__asan_region_is_poisoned(const uint8_t *start, size_t len) __attribute__((weak));

// Only AddressSanitizer knows where a block ends.
static inline void score_room(uint64_t place, uint64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the hook takes only numbers.
  const uint8_t *end = (const uint8_t *)address;
  const uint8_t *poisoned = __asan_region_is_poisoned ? __asan_region_is_poisoned(end, MAX_ROOM) : NULL;
  if (poisoned)
    record(KRAKEN_LIMITS, place, nearness((uint64_t)(poisoned - end)));
}

// The size of a signed integer of `width` bytes.
static inline uint64_t absolute(uint64_t value, uint64_t width) {
  return distance(value, 0, (unsigned)width);
}

// These mirror `ScoreKind` in region-pass/src/ScoreHooks.cpp, which says what the three words are.
enum kind { TABLE, ALLOCATION, INDEX, COPY, SUM, PRODUCT, SIGNED_SUM, SIGNED_PRODUCT, KINDS };

KRAKEN_EXPORT KRAKEN_GATED void __kraken_score(uint32_t site, uint64_t first, uint64_t second,
                                               uint64_t third) {
  const enum kind kind = (enum kind)(site % KINDS);
  enum kraken_domain domain = KRAKEN_LIMITS;
  if (kind <= ALLOCATION)
    domain = kind == TABLE ? KRAKEN_TABLES : KRAKEN_ALLOCATIONS;
  if (!kraken_wants(domain))
    return;
  if (kind >= SIGNED_SUM) {
    first = absolute(first, third);
    second = absolute(second, third);
  }
  if (kind == TABLE) {
    record(domain, place_of((uint32_t)third, first - second), 1);
  } else if (kind == INDEX) {
    record(domain, site, nearness(first < second ? second - first : 0));
  } else if (kind == COPY) {
    record(domain, site, 1 + magnitude(third, 1));
    score_room(place_of(site, 0), first + third);
    score_room(place_of(site, 1), second + third);
  } else {
    record(domain, site,
           1 + magnitude(kind == SUM || kind == SIGNED_SUM ? first + second : first * second, 1));
  }
}

// These mirror include/kraken.h.
enum annotation { MAXIMIZE, MINIMIZE, STATE };

KRAKEN_EXPORT void __kraken_annotate(uint32_t annotation, uint32_t site, uint64_t value) {
  const unsigned size = exact_below(EXACT_VALUES, value, 3);
  if (annotation == STATE)
    record(KRAKEN_ANNOTATIONS, place_of(site, value), 1);
  else
    record(KRAKEN_ANNOTATIONS, site, annotation == MAXIMIZE ? 1 + size : MAX_LEVEL - size);
}
