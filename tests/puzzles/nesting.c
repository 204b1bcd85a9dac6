// Brackets that are in pairs, and nested 100 deep. No edge shows how deep they are.
// budget: 1000000
// seed: f(a[1], {b})
#include "puzzle.h"

PUZZLE {
  static const uint32_t opens[256] = {['('] = 1, ['['] = 2, ['{'] = 3};
  static const uint32_t closes[256] = {[')'] = 1, [']'] = 2, ['}'] = 3};
  uint32_t stack[1024] = {0};
  uint32_t depth = 0;
  uint32_t hundreds = 0;
  uint32_t kinds = 0;
  uint32_t faults = 0;
  for (size_t i = 0; i < size; i++) {
    const uint32_t open = opens[data[i]];
    const uint32_t close = closes[data[i]];
    stack[(depth + 1) % 1024] = open;
    faults |= close * (close ^ stack[depth % 1024]);
    depth += ((open + 3) / 4) - ((close + 3) / 4);
    hundreds |= depth / 100;
    kinds |= 1U << open;
  }
  // These are comparisons with zero, which give no hint.
  if (faults | depth | (kinds ^ 15))
    return 0;
  if (is_zero(hundreds ^ 1))
    abort();
  return 0;
}
