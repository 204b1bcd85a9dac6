// Fails after every 10,000 executions in one process, whatever the input.
#include "common.h"

HARNESS {
  static int age;
  // A replay has its inputs on standard input.
  static int is_replay;
  if (age == 0)
    is_replay = lseek(STDIN_FILENO, 0, SEEK_CUR) > 0;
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
