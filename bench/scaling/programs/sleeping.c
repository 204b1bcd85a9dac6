// Only sleeps, so that two cores can host many workers.
#include <stddef.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const void *data, size_t size) {
  (void)data;
  (void)size;
  usleep(5000);
  return 0;
}
