// The table in which an execution leaves its scores. Its reader is fuzzer/components/src/scores.rs.
#ifndef KRAKEN_SCORES_H
#define KRAKEN_SCORES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The numbers are those of `Domain` in fuzzer/policy/src/feature.rs.
enum kraken_domain {
  KRAKEN_COMPARISONS = 3,
  KRAKEN_TABLES,
  KRAKEN_ALLOCATIONS,
  KRAKEN_LIMITS,
  KRAKEN_ANNOTATIONS
};

enum { KRAKEN_SCORE_CELLS = 16384 };

struct kraken_score_table {
  // Each domain that is wanted has a bit here. Annotations always are.
  uint32_t domains;
  // The first `count` of `used` are the indices of the cells that are not 0.
  uint32_t count;
  uint16_t used[KRAKEN_SCORE_CELLS];
  // A hash table of features, with the highest one for each slot.
  uint32_t cells[KRAKEN_SCORE_CELLS];
};

// The table of this process. Under the fork server it is in shared memory.
extern struct kraken_score_table *kraken_scores;

static inline bool kraken_wants(enum kraken_domain domain) { return kraken_scores->domains >> domain & 1; }

// Scores a comparison of two integers of `width` bytes. If it `is_limit`, one of its outcomes is a failure.
void kraken_score_integers(uint32_t site, uint64_t first, uint64_t second, unsigned width, bool is_limit);

// Scores a comparison of two byte strings that begin with so many `equal` bytes.
void kraken_score_prefix(uint32_t site, const uint8_t *const operands[2], size_t equal);

#endif
