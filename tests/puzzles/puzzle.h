// A puzzle aborts when it is solved. Its `budget` line gives the executions allowed, from no seeds.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define PUZZLE int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
