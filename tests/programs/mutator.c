// Exits on an input with a wrong checksum, so only its own mutator and crossover may make inputs.
#include "common.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

enum { SUM = 8 };

UNINSTRUMENTED uint64_t sum_of(const uint8_t *body, size_t size) {
  uint64_t sum = 1;
  for (size_t i = 0; i < size; i++)
    sum = (sum ^ body[i]) * 0x100000001b3U;
  return sum;
}

UNINSTRUMENTED size_t seal(uint8_t *data, size_t body_size) {
  const uint64_t sum = sum_of(data + SUM, body_size);
  memcpy(data, &sum, SUM);
  return SUM + body_size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  if (size <= SUM)
    data[SUM] = (uint8_t)seed;
  return seal(data, LLVMFuzzerMutate(data + SUM, size > SUM ? size - SUM : 1, max_size - SUM));
}

// It counts its calls.
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t max_size, unsigned seed) {
  if (first_size < SUM || first_size >= max_size)
    return seal(out, 0);
  count(ARRIVALS);
  memcpy(out, first, first_size);
  out[first_size] = second_size > 0 ? second[second_size - 1] : 0;
  return seal(out, first_size + 1 - SUM);
}

UNINSTRUMENTED int is_sealed(const uint8_t *data, size_t size) {
  uint64_t sum = 0;
  memcpy(&sum, data, SUM);
  return sum == sum_of(data + SUM, size - SUM);
}

HARNESS {
  if (size < SUM)
    return 0;
  if (!is_sealed(data, size))
    exit(1);
  if (size >= SUM + 3 && data[SUM] == 'k' && data[SUM + 1] == 'e' && data[SUM + 2] == 'y')
    abort();
  return 0;
}
