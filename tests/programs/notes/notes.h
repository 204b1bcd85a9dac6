// A small library for `kraken init`. It reads lists such as "NOTES1 do=3;re=#5;".
#include <stddef.h>

#define NOTES_ALLOW_SHARPS 0x1
#define NOTES_ALLOW_SPACES 0x2

typedef struct notes_reader notes_reader;
typedef struct notes notes;

notes_reader *notes_reader_new(void);
void notes_reader_free(notes_reader *reader);

notes *notes_parse(notes_reader *reader, const char *text, size_t length, int flags);
void notes_free(notes *list);

// The caller frees the result.
char *notes_print(const notes *list);
// The index must be in range.
int notes_pitch(const notes *list, int index);
// The list must have been sorted.
int notes_median(const notes *list);

// Counts the bars in a rhythm such as "|x.x|o..|".
int notes_scan_rhythm(const char *rhythm);
