#ifndef KRAKEN_ATHERIS_H
#define KRAKEN_ATHERIS_H

#include <stddef.h>
#include <stdint.h>

typedef int (*harness_function)(const uint8_t *data, size_t size);

// Returns the function that the engine is to call. That is `harness` itself, unless it is Atheris's.
harness_function kraken_adapt_atheris(harness_function harness);

#endif
