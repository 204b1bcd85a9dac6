// Fails after every 10,000 executions in one process, whatever the input.
#include "common.h"

#include <sys/stat.h>

HARNESS {
  static int age;
  // A replay has its inputs in a file on standard input.
  static int is_replay;
  static struct stat given;
  if (age == 0)
    is_replay = fstat(STDIN_FILENO, &given) == 0 && S_ISREG(given.st_mode);
  if (!is_replay)
    count(EXECUTIONS);
  if (++age == 10000)
    abort();
  if (size >= 2) {
    SIXTEEN_BRANCHES(data[0] % 16);
    SIXTEEN_BRANCHES(data[1] % 16);
  }
  return 0;
}
