// Each of two workers has edges of its own, and notes in the file 'reached' each one that it takes.
#include "common.h"

UNINSTRUMENTED int note(int edge) {
  FILE *file = fopen("reached", "a");
  if (!file || fputc(edge, file) == EOF || fclose(file) != 0)
    abort();
  return edge;
}

HARNESS {
  count(EXECUTIONS);
  usleep(2000);
  if (size > 0 && data[0] % 2 == arrival() % 2) {
    const int edge = note(data[0] % 16);
    SIXTEEN_BRANCHES(edge);
  }
  return 0;
}
