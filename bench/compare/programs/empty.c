// Does nothing, so that its executions per second measure the engine alone.
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) { return 0; }
