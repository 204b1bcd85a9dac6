// A parser for a made-up format of notes, with three planted bugs.
//
// A file is "NOTE", a version byte (1 or 2), and records. A record is a type byte, a length byte and
// that many bytes of payload.
#ifndef NOTES_PARSER_H
#define NOTES_PARSER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { NOTE_TITLE_LEN = 16 };

struct note {
  uint32_t average;
  size_t words;
  char title[NOTE_TITLE_LEN];
};

// Fills in `note`, and says whether the file was well formed.
bool note_parse(struct note *note, const uint8_t *data, size_t size);

#endif
