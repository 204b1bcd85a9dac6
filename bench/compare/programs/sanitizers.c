// Three bugs for each of ASan, UBSan and MSan, behind a header that takes some fuzzing to get through.
//
// A `_branch` bug has an edge of its own. A `_path` bug needs six branches together, each of which is easy by
// itself. A `_value` bug needs one of 32 values of two bytes, and no branch depends on those.
#include <limits.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER = 12, SIZE = HEADER + 10 };
static volatile int sink;

// Each of these fails if `excess` is above 0.
#define BUGS(way)                                                                                            \
  __attribute__((noinline)) static void address_##way(int excess) {                                          \
    volatile char *block = malloc(16);                                                                       \
    block[15 + excess] = 1;                                                                                  \
    free((void *)block);                                                                                     \
  }                                                                                                          \
  __attribute__((noinline)) static void undefined_##way(int excess) { sink = INT_MAX + excess; }             \
  __attribute__((noinline)) static void memory_##way(int excess) {                                           \
    volatile char *block = malloc(2);                                                                        \
    block[0] = 0;                                                                                            \
    if (block[excess] == 7)                                                                                  \
      sink = 1;                                                                                              \
    free((void *)block);                                                                                     \
  }
// NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult): the bugs are planted.
BUGS(branch)
BUGS(path)
BUGS(value)
// NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult)

static uint32_t opaque(uint32_t value) {
  volatile uint32_t kept = value;
  return kept;
}

#define REQUIRE(i)                                                                                           \
  if (opaque((uint8_t)(data[i] * 91 + 7)) != (uint8_t)((i) * 53 + 11))                                       \
  return 0
#define COUNT(i)                                                                                             \
  if (body[i] >> 5 == (i))                                                                                   \
    flags += 1;                                                                                              \
  else                                                                                                       \
    sink = (i)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < SIZE)
    return 0;
  REQUIRE(0);
  REQUIRE(1);
  REQUIRE(2);
  REQUIRE(3);
  REQUIRE(4);
  REQUIRE(5);
  REQUIRE(6);
  REQUIRE(7);
  REQUIRE(8);
  REQUIRE(9);
  const uint8_t *body = data + HEADER;
  volatile int flags = 0;
  COUNT(0);
  COUNT(1);
  COUNT(2);
  COUNT(3);
  COUNT(4);
  COUNT(5);
  // These are 1 for all six flags, and for the 32 highest values of a hash, with no comparison.
  const int by_path = (flags + 2) >> 3;
  const int by_value = ((uint16_t)((body[6] << 8 | body[7]) * 40503U + 99) + 32) >> 16;
  switch (data[HEADER - 1] % 3) {
  case 0:
    if (body[8] == 'a' && opaque(body[9] * 3U) == 'A' * 3)
      address_branch(1);
    address_path(by_path);
    address_value(by_value);
    break;
  case 1:
    if (body[8] == 'u' && opaque(body[9] * 3U) == 'U' * 3)
      undefined_branch((int)opaque(1));
    undefined_path(by_path);
    undefined_value(by_value);
    break;
  default:
    if (body[8] == 'm' && opaque(body[9] * 3U) == 'M' * 3)
      memory_branch(1);
    memory_path(by_path);
    memory_value(by_value);
  }
  return 0;
}
