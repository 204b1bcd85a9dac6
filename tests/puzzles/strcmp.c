// A strcmp with a word that exists only at run time.
// budget: 300000
#include "puzzle.h"

PUZZLE {
  char key[13] = {0};
  char word[64] = {0};
  for (volatile size_t i = 0; i + 1 < sizeof key; i++)
    key[i] = (char)('a' + (i * 7 % 26));
  memcpy(word, data, size < sizeof word ? size : sizeof word - 1);
  if (strcmp(word, key) == 0)
    abort();
  return 0;
}
