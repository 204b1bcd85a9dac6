// Spares Kraken's own descriptors when a program closes all that it may have inherited, as a daemon does.
// kraken-cc has the linker send a program's calls here.
#define _GNU_SOURCE
#include "shim.h"

#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SPARED = 4 };

static int spared[MAX_SPARED];
static size_t spared_count;

void kraken_spare_descriptor(int descriptor) {
  if (descriptor >= 0 && spared_count < MAX_SPARED)
    spared[spared_count++] = descriptor;
}

// The lowest spared descriptor from `first` on, or `UINT_MAX`.
static unsigned next_spared(unsigned first) {
  unsigned next = UINT_MAX;
  for (size_t i = 0; i < spared_count; i++)
    if ((unsigned)spared[i] >= first && (unsigned)spared[i] < next)
      next = (unsigned)spared[i];
  return next;
}

__attribute__((weak, visibility("default"))) int __real_close(int descriptor);

int __wrap_close(int descriptor) {
  if (descriptor >= 0 && next_spared((unsigned)descriptor) == (unsigned)descriptor)
    return 0;
  return __real_close(descriptor);
}

int __wrap_close_range(unsigned first, unsigned last, int flags) {
  for (unsigned next = 0; (next = next_spared(first)) <= last && next != UINT_MAX; first = next + 1) {
    if (first < next && syscall(SYS_close_range, first, next - 1, flags) != 0)
      return -1;
    if (next == last)
      return 0;
  }
  return (int)syscall(SYS_close_range, first, last, flags);
}

void __wrap_closefrom(int first) {
  first = first < 0 ? 0 : first;
  // Kernels before 5.9 lack that call.
  if (__wrap_close_range((unsigned)first, UINT_MAX, 0) != 0)
    for (const long end = sysconf(_SC_OPEN_MAX); first < end; first++)
      __wrap_close(first);
}
