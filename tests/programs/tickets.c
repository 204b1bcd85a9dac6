// Ticket n is the eight bytes of (n + 1) * STEP, which no fuzzer guesses. An input's first ticket has an edge
// of its own. Tickets 14 and 15 are bugs, and so is an input that has both 0 and 1.
//
// With GIFTS, the only mutation is to read the file `gift`, so a test decides who finds what, and when. With
// EVEN, the build is blind to odd tickets.
#include "common.h"

#define STEP 0x9e3779b97f4a7c15U
#ifndef SLEEP
#define SLEEP 2000
#endif
enum { TICKETS = 16, PAIR, NONE };

UNINSTRUMENTED int ticket_in(const uint8_t *data, size_t size) {
  volatile int first = NONE, all = 0;
  for (size_t at = 0; at + sizeof(uint64_t) <= size && at < 64; at++) {
    uint64_t word = 0;
    for (size_t i = 0; i < sizeof word; i++)
      word |= (uint64_t)data[at + i] << 8 * i;
    for (int n = 0; n < TICKETS; n++)
      if (word == (n + 1) * STEP) {
        all |= 1 << n;
        first = first == NONE ? n : first;
      }
  }
#ifdef EVEN
  first = first % 2 ? NONE : first;
#endif
  return (all & 3) == 3 ? PAIR : first;
}

#ifdef GIFTS
__attribute__((no_sanitize("coverage"))) size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                                                        size_t most, unsigned seed) {
  const int file = open("gift", O_RDONLY);
  const ssize_t len = file < 0 ? 0 : read(file, data, most);
  if (file >= 0)
    close(file);
  if (len > 0)
    return len;
  data[0] = seed;
  return 1;
}
#endif

// Notes in the file `leak` any secret that it can see in its own environment, or in its manager's.
int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  // NOLINTNEXTLINE(cert-env33-c)
  return getenv("SNOOP") ? system("env > leak; cat /proc/\"$(cat work/lock)\"/environ >> leak") : 0;
}

HARNESS {
#ifdef GIFTS
  usleep(SLEEP);
#endif
  const int ticket = ticket_in(data, size);
  if (ticket == PAIR || ticket == 14)
    abort();
  if (ticket == 15)
    __builtin_trap();
  SIXTEEN_BRANCHES(ticket);
  return 0;
}
