// Checks the list in a file.
#include "notes.h"

#include <stdio.h>

int main(int argc, char **argv) {
  FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
  if (!file)
    return 2;
  char text[256];
  size_t length = fread(text, 1, sizeof text, file);
  fclose(file);
  notes_reader *reader = notes_reader_new();
  notes *list = notes_parse(reader, text, length, 0);
  notes_reader_free(reader);
  int status = list == NULL;
  notes_free(list);
  return status;
}
