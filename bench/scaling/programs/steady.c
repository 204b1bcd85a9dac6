// Keeps a CPU busy for the same few microseconds, whatever the input.
#include "churn.h"

int LLVMFuzzerTestOneInput(const void *data, size_t size) {
  static volatile uint64_t sink;
  (void)data;
  sink += churn(size, 4000);
  return 0;
}
