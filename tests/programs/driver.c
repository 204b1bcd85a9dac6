// Has its own `main` and its own counters, and an initialiser that turns an argument of its own into a flag.
#include "common.h"

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*harness)(const uint8_t *data, size_t size));

__attribute__((used, section("__libfuzzer_extra_counters"))) static uint8_t matched[8];

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  for (int i = 1; i < *argc; i++)
    if (strcmp((*argv)[i], "--briefly") == 0)
      (*argv)[i] = "-runs=7";
  return 0;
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

int main(int argc, char **argv) { return LLVMFuzzerRunDriver(&argc, &argv, harness); }
