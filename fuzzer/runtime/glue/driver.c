// The tail call leaves no frame of this name in a crash's stack, where tools would take it for the target's.
#include <stddef.h>
#include <stdint.h>

typedef int (*harness_function)(const uint8_t *data, size_t size);

int run_driver(int *argc, char ***argv, harness_function harness) __asm__("_ZN6fuzzer10run_driverEv");

__attribute__((visibility("default"))) int LLVMFuzzerRunDriver(int *argc, char ***argv,
                                                               harness_function harness) {
  __attribute__((musttail)) return run_driver(argc, argv, harness);
}
