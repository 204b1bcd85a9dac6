// A CRC-32 over a sum over a chain of bytes. Every change of the chain spoils both.
// budget: 2000000
#include "puzzle.h"

static uint32_t crc32(const uint8_t *data, size_t size) {
  uint32_t crc = ~0U;
  for (size_t i = 0; i < size * 8; i++)
    crc = (crc >> 1) ^ (0xedb88320U * ((crc ^ (data[i / 8] >> (i % 8))) & 1));
  return ~crc;
}

static uint16_t sum(const uint8_t *data, size_t size) {
  uint16_t total = 0x1234;
  for (size_t i = 0; i < size; i++)
    total = (total * 31) + data[i];
  return total;
}

PUZZLE {
  if (size != 22 || word_at(data + 18) != crc32(data, 18))
    return 0;
  if (((data[0] << 8) | data[1]) != sum(data + 2, 16))
    return 0;
  if (word_at(data + 2) == 0x6b72616bU && word_at(data + 6) == 0x9d3e72b5U &&
      word_at(data + 10) == 0x0badf00dU)
    abort();
  return 0;
}
