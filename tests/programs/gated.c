// Most of this program lies behind a checksum, and a little behind a keyword that it compares in secret.
#include "common.h"

UNINSTRUMENTED uint64_t checksum(const uint8_t *data, size_t size) {
  uint64_t hash = 14695981039346656037U;
  for (size_t i = 0; i < size; i++)
    hash = (hash ^ data[i]) * 1099511628211U;
  return hash;
}

__attribute__((noinline)) static void decode(const uint8_t *data) {
  SIXTEEN_BRANCHES(data[1]);
  SIXTEEN_BRANCHES(data[2]);
}

HARNESS {
  if (size < 4)
    return 0;
  SIXTEEN_BRANCHES(data[0] % 16);
  if (has_password(data, size)) {
    FOUR_BRANCHES(data[3], 0);
  }
  if (checksum(data, size) != 0x1122334455667788U) // The gate. </code><script>document.title = "run"</script>
    return 0;
  decode(data);
  return 0;
}
