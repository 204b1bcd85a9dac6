// Sleeps for longer the more workers are in it, so that throughput peaks at six workers. Once a file
// named `calm` exists in the current folder, the delay no longer grows.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { DELAY_US = 5000, PEAK = 6 };

__attribute__((no_sanitize("coverage"), noinline)) static void contend(void) {
  static _Atomic int *inside;
  if (!inside) {
    const int file = open("inside", O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, sizeof *inside) != 0)
      abort();
    inside = mmap(NULL, sizeof *inside, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  }
  const int workers = ++*inside;
  const int extra = access("calm", F_OK) == 0 ? 0 : DELAY_US * workers * (workers - 1) / (PEAK * PEAK);
  usleep(DELAY_US + extra);
  --*inside;
}

int LLVMFuzzerTestOneInput(const void *data, size_t size) {
  (void)data;
  (void)size;
  contend();
  return 0;
}
