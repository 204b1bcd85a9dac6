// gcc also reports the comparisons of floating-point numbers. An input holds their bits, so they are logged
// as integers.
#include <stdint.h>

void __sanitizer_cov_trace_cmp4(uint32_t first, uint32_t second);
void __sanitizer_cov_trace_cmp8(uint64_t first, uint64_t second);

// The calls are in the tail, so the hooks still see the site of the comparison.
void __sanitizer_cov_trace_cmpf(float first, float second) {
  const union {
    float numbers[2];
    uint32_t bits[2];
  } both = {{first, second}};
  __sanitizer_cov_trace_cmp4(both.bits[0], both.bits[1]);
}

void __sanitizer_cov_trace_cmpd(double first, double second) {
  const union {
    double numbers[2];
    uint64_t bits[2];
  } both = {{first, second}};
  __sanitizer_cov_trace_cmp8(both.bits[0], both.bits[1]);
}
