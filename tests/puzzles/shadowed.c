// A seed reaches every step of a chain by a way that leads nowhere, so that no real step is new.
// budget: 8000000
// role: subset
// seed: shadowed
#include "puzzle.h"

static volatile int sink;

#define STEP(n)                                                                                              \
  if (steps >> (n) & 1)                                                                                      \
  sink = (n)

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  uint64_t hash = 14695981039346656037U;
  for (size_t i = 0; i < size; i++)
    hash = (hash ^ data[i]) * 1099511628211U;
  const unsigned len = secret_prefix(data);
  const unsigned steps = ((1U << len) - 1) | (0xff * (hash == 0x1f223a3d86f30d38U));
  STEP(0);
  STEP(1);
  STEP(2);
  STEP(3);
  STEP(4);
  STEP(5);
  STEP(6);
  STEP(7);
  if (is_zero(len - SECRET_LEN))
    abort();
  return 0;
}
