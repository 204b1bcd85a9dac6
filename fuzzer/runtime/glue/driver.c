// The engine's functions under libFuzzer's names.
#include "../shim/shim.h"
#include "atheris.h"

int run_driver(int *argc, char ***argv, harness_function harness) __asm__("_ZN6fuzzer10run_driverEv");
size_t kraken_mutate(uint8_t *data, size_t size, size_t max_size);

// The tail call leaves no frame of this name in a crash's stack, where tools would take it for the target's.
KRAKEN_EXPORT int LLVMFuzzerRunDriver(int *argc, char ***argv, harness_function harness) {
  kraken_await_go();
  __attribute__((musttail)) return run_driver(argc, argv, kraken_adapt_atheris(harness));
}

// libprotobuf-mutator has a weak stand-in for this, which the linker would keep if ours were in a member of
// the archive that nothing else needs.
KRAKEN_EXPORT size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size) {
  return kraken_mutate(data, size, max_size);
}
