#include "parser.h"

#include <string.h>

enum { HEADER_LEN = 5, RECORD_HEADER_LEN = 2 };

static const uint32_t SCORES_KEY = 0x5c03e5a7;

static bool parse_title(struct note *note, const uint8_t *payload, size_t len) {
  if (len > NOTE_TITLE_LEN)
    return false;
  memcpy(note->title, payload, len);
  note->title[len] = '\0'; // Planted bug: a title of exactly 16 bytes leaves no room for this.
  return true;
}

// A key, and then one byte for each score. Only version 2 has scores.
static bool parse_scores(struct note *note, const uint8_t *payload, size_t len) {
  uint32_t key = 0;
  if (len < sizeof key)
    return false;
  memcpy(&key, payload, sizeof key);
  if (key != SCORES_KEY)
    return false;
  uint32_t sum = 0;
  for (size_t i = sizeof key; i < len; i++)
    sum += payload[i];
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero)
  note->average = sum / (uint32_t)(len - sizeof key); // Planted bug: there may be no scores.
  return true;
}

// Words end at spaces. A backslash makes the next byte part of the word.
static bool parse_body(struct note *note, const uint8_t *payload, size_t len) {
  for (size_t i = 0; i < len; i++) {
    if (payload[i] == ' ')
      note->words++;
    if (payload[i] != '\\')
      continue;
    i++;
    if (payload[i] == '\0') // Planted bug: the backslash may have been the last byte.
      return false;
  }
  return true;
}

bool note_parse(struct note *note, const uint8_t *data, size_t size) {
  if (size < HEADER_LEN || memcmp(data, "NOTE", 4) != 0)
    return false;
  const uint8_t version = data[4];
  if (version != 1 && version != 2)
    return false;
  for (size_t at = HEADER_LEN; at < size;) {
    if (size - at < RECORD_HEADER_LEN || size - at - RECORD_HEADER_LEN < data[at + 1])
      return false;
    const uint8_t *payload = data + at + RECORD_HEADER_LEN;
    const size_t len = data[at + 1];
    bool valid = false;
    if (data[at] == 'T')
      valid = parse_title(note, payload, len);
    else if (data[at] == 'B')
      valid = parse_body(note, payload, len);
    else if (data[at] == 'S' && version == 2)
      valid = parse_scores(note, payload, len);
    if (!valid)
      return false;
    at += RECORD_HEADER_LEN + len;
  }
  return true;
}
