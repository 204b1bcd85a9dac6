// Has its own counters, and a `main` that takes the first argument as a folder to work in. Its initialiser
// turns an argument of its own into a flag, and treats the process as a daemon's would.
#include "common.h"

#include <signal.h>

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*harness)(const uint8_t *data, size_t size));

__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t matched[8];

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  for (int i = 1; i < *argc; i++)
    if (strcmp((*argv)[i], "--briefly") == 0)
      (*argv)[i] = "-runs=7";
  (void)signal(SIGCHLD, SIG_IGN);
  return fclose(stdout);
}

// Only the extra counters show how much of the word is right.
UNINSTRUMENTED int harness(const uint8_t *data, size_t size) {
  size_t length = 0;
  while (length < size && length < 5 && data[length] == (uint8_t)((length * 37) + 11))
    matched[length++] = 1;
  if (length == 5)
    abort();
  return 0;
}

int main(int argc, char **argv) {
  if (argc < 2 || chdir(argv[1]) != 0)
    return 2;
  argv[1] = argv[0];
  argc--, argv++;
  return LLVMFuzzerRunDriver(&argc, &argv, harness);
}
