// The table in which an execution leaves its scores. Its reader is fuzzer/components/src/scores.rs.
#ifndef KRAKEN_SCORES_H
#define KRAKEN_SCORES_H

#include <stdint.h>

enum { KRAKEN_SCORE_CELLS = 16384 };

struct kraken_score_table {
  // The first `count` of `used` are the indices of the cells that are not 0.
  uint32_t count;
  uint16_t used[KRAKEN_SCORE_CELLS];
  // A hash table of features, with the highest one for each slot.
  uint32_t cells[KRAKEN_SCORE_CELLS];
};

// The table of this process. Under the fork server it is in shared memory.
extern struct kraken_score_table *kraken_scores;

#endif
