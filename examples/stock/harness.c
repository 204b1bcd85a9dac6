// Its planted bug takes a magic number, and then eight moves through a maze. Edges do not show how far an
// input gets.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// The added observer reads this. It has a mark for each right move.
uint8_t progress[8];

#ifdef ONLY_ADDED_MUTATORS
// A custom mutator takes the place of Kraken's own stages. This one changes nothing.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) { return size; }
#endif

__attribute__((no_sanitize("coverage"), noinline)) static size_t walk(const uint8_t *data, size_t size) {
  static const char *const way[] = {"north", "east", "east", "south", "west", "south", "east", "north"};
  size_t at = 0;
  for (size_t move = 0; move < 8; move++) {
    for (const char *letter = way[move]; *letter; letter++, at++)
      if (at == size || data[at] != (uint8_t)*letter)
        return move;
    progress[move] = 1;
  }
  return 8;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  uint32_t magic = 0;
  if (size < sizeof magic)
    return 0;
  memcpy(&magic, data, sizeof magic);
  if (magic == 0x9a2e5eed && walk(data + sizeof magic, size - sizeof magic) == 8)
    abort();
  return 0;
}
