// Work of a constant cost, which gives no coverage.
#include <stddef.h>
#include <stdint.h>

__attribute__((no_sanitize("coverage"), noinline)) static uint64_t churn(uint64_t value, int steps) {
  for (int i = 0; i < steps; i++)
    value = (value ^ (value >> 29)) * 0x9e3779b97f4a7c15U;
  return value;
}
