#include "notes.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NOTES = 16 };

struct notes_reader {
  int lists;
};

struct notes {
  int count;
  int pitches[MAX_NOTES];
  int sharps[MAX_NOTES];
  int *sorted;
};

notes_reader *notes_reader_new(void) { return calloc(1, sizeof(notes_reader)); }
void notes_reader_free(notes_reader *reader) { free(reader); }
void notes_free(notes *list) { free(list); }

notes *notes_parse(notes_reader *reader, const char *text, size_t length, int flags) {
  reader->lists++;
  if (length < 7 || memcmp(text, "NOTES1 ", 7) != 0)
    return NULL;
  notes *list = calloc(1, sizeof *list);
  for (size_t at = 7; at < length && list->count < MAX_NOTES; at++) {
    char c = text[at];
    if (c == ';') {
      list->count++;
    } else if (c >= '0' && c <= '9') {
      list->pitches[list->count] = (list->pitches[list->count] * 10 + c - '0') % 100000;
    } else if (c == '#' && flags & NOTES_ALLOW_SHARPS) {
      list->sharps[list->count] = 1;
    } else if (c != '=' && (c < 'a' || c > 'z') && (c != ' ' || !(flags & NOTES_ALLOW_SPACES))) {
      free(list);
      return NULL;
    }
  }
  return list;
}

char *notes_print(const notes *list) {
  char *text = calloc(list->count + 1, 1);
  for (int i = 0; i < list->count; i++) {
    if (list->pitches[i] == 0)
      text[i] = '.';
    else if (list->pitches[i] < 5)
      text[i] = 'o';
    else
      text[i] = 'O';
    // The planted bug needs a flag, a valid list, and this call.
    if (list->sharps[i] && list->pitches[i] == 7)
      text[list->count + 1] = '#';
  }
  return text;
}

int notes_pitch(const notes *list, int index) { return list->pitches[index]; }

int notes_median(const notes *list) {
  int sum = 0;
  for (int i = 0; i < list->count; i++)
    if (list->pitches[i] > 1)
      sum += list->sorted[i];
  return sum;
}

int notes_scan_rhythm(const char *rhythm) {
  int bars = 0;
  for (; *rhythm; rhythm++) {
    if (*rhythm == '|')
      bars++;
    else if (*rhythm == 'x' && rhythm[1] == '.')
      rhythm++;
    else if (*rhythm != 'o' && *rhythm != '.')
      return -1;
  }
  return bars;
}
