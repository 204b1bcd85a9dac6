// A text in six boxes must grow. Each box has a size before it and a mark after it.
// budget: 1000000
// seed: 20.,*(xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxfedcba
#include "puzzle.h"

static volatile int sink;

PUZZLE {
  if (size < 50)
    return 0;
  unsigned is_whole = 1;
  size_t outer_end = size;
  for (size_t box = 0; box < 6; box++) {
    const size_t end = box + 1 + data[box];
    is_whole &= ((end - outer_end) >> 63) & is_zero(data[end % size] ^ ('a' + box));
    outer_end = end;
  }
  if (!is_whole)
    return 0;
  for (int i = 0; i < 3; i++)
    sink = i;
  if (is_zero((data[5] >> 7) ^ 1))
    abort();
  return 0;
}
