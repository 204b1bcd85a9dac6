// Lets a test program tell its workers apart and count what they do. Files go in the current folder.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HARNESS int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
#define UNINSTRUMENTED __attribute__((no_sanitize("coverage"), noinline, unused)) static

// Adds one to the first or second 64-bit number in the file `counts`, and returns what it was.
enum counter { EXECUTIONS, ARRIVALS };
UNINSTRUMENTED uint64_t count(enum counter which) {
  static _Atomic uint64_t *counts;
  if (!counts) {
    const int file = open("counts", O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, 2 * sizeof *counts) != 0)
      abort();
    counts = mmap(NULL, 2 * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  return counts[which]++;
}

// 0 in the first process to ask, 1 in the second, and so on.
UNINSTRUMENTED uint64_t arrival(void) {
  static uint64_t number = UINT64_MAX;
  if (number == UINT64_MAX)
    number = count(ARRIVALS);
  return number;
}

// Whether the input begins with "password", in a way that gives a fuzzer no hint.
UNINSTRUMENTED int has_password(const uint8_t *data, size_t size) {
  volatile uint64_t word = 0;
  for (size_t i = 0; i < 8 && i < size; i++)
    word = word << 8 | data[i];
  return word == 0x70617373776f7264U;
}

// Sixteen edges, one for each value of `n` from 0 to 15.
static volatile int sink;
#define BRANCH(n, value)                                                                                     \
  if ((n) == (value))                                                                                        \
  sink = (value)
#define FOUR_BRANCHES(n, first)                                                                              \
  BRANCH(n, first);                                                                                          \
  BRANCH(n, (first) + 1);                                                                                    \
  BRANCH(n, (first) + 2);                                                                                    \
  BRANCH(n, (first) + 3)
#define SIXTEEN_BRANCHES(n)                                                                                  \
  FOUR_BRANCHES(n, 0);                                                                                       \
  FOUR_BRANCHES(n, 4);                                                                                       \
  FOUR_BRANCHES(n, 8);                                                                                       \
  FOUR_BRANCHES(n, 12)
