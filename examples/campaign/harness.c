// Its planted bug takes both additions. An input must end in a hash of the rest, and edges do not show how
// much of the secret it has guessed.
#include <stdint.h>
#include <stdlib.h>

// The added feedback reads this.
size_t guessed;

__attribute__((no_sanitize("coverage"), noinline)) static size_t guess(const uint8_t *data, size_t size) {
  static const uint8_t secret[] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8};
  uint32_t hash = 0;
  uint32_t seal = 0;
  size_t right = 0;
  for (size_t i = 0; i + 4 < size; i++)
    hash = (hash ^ data[i]) * 16777619;
  for (size_t i = 1; i <= 4 && i <= size; i++)
    seal = seal << 8 | data[size - i];
  while (seal == hash && right + 4 < size && right < sizeof secret && data[right] % 16 == secret[right])
    right++;
  return right;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  guessed = guess(data, size);
  if (guessed == 12)
    abort();
  return 0;
}
