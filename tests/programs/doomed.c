// Fails in its initialiser if DOOMED_AT_START is set, and otherwise on every input.
#include "common.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  if (*argc > 0 && (*argv)[0] && getenv("DOOMED_AT_START") && fputs("no configuration\n", stderr) != EOF)
    exit(1);
  return 0;
}

HARNESS {
  (void)data;
  (void)size;
  abort();
}
