// A harness for the engine in tests/engine. Its custom mutator changes nothing, and keeps Kraken's other
// stages from running, so only added mutators make new inputs.
#include "common.h"

// The added observer reads this.
uint8_t levels[4];

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) { return size; }

// An input's level is the length of the run of "+" at its start. Edges do not show it.
UNINSTRUMENTED void record_level(const uint8_t *data, size_t size) {
  levels[0] = 0;
  while (levels[0] < size && levels[0] < 9 && data[levels[0]] == '+')
    levels[0]++;
  levels[1] = size > 0 && data[size - 1] == 'r';
}

// An input that begins with "f" and goes on unlike the seed "f0" takes one of these edges by chance.
__attribute__((section("__libfuzzer_extra_counters"), used)) static uint8_t flaky_edges[4096];

UNINSTRUMENTED void take_a_flaky_edge(const uint8_t *data, size_t size) {
  static uint32_t state = 1;
  if (size == 2 && data[0] == 'f' && data[1] != '0') {
    state = state * 1664525 + 1013904223;
    flaky_edges[state >> 20] = 1;
  }
}

HARNESS {
  record_level(data, size);
  take_a_flaky_edge(data, size);
  // This edge keeps a short seed in the corpus, beside the empty input.
  if (size > 0 && size < 8)
    sink = 1;
  if (has_password(data, size))
    abort();
  uint32_t magic = 0;
  if (size == 12) {
    memcpy(&magic, data, sizeof magic);
    if (magic == 0x1badcafe && memcmp(data + 4, "unlocked", 8) == 0)
      __builtin_trap();
  }
  return levels[1] ? -1 : 0;
}
