// Keeps a CPU busy for the same few microseconds, whatever the input.
#include <stddef.h>
#include <stdint.h>

__attribute__((no_sanitize("coverage"), noinline)) static uint64_t churn(uint64_t value) {
  for (int i = 0; i < 4000; i++)
    value = (value ^ (value >> 29)) * 0x9e3779b97f4a7c15U;
  return value;
}

int LLVMFuzzerTestOneInput(const void *data, size_t size) {
  static volatile uint64_t sink;
  (void)data;
  sink += churn(size);
  return 0;
}
