// Annotations that tell Kraken what counts as progress. Copy this file into your project.
//
// Under any compiler but kraken-cc they compile to nothing, and their arguments are not evaluated.
#ifndef KRAKEN_H
#define KRAKEN_H

// Keeps the input that makes an unsigned `value` the largest, or the smallest.
#define KRAKEN_MAXIMIZE(value) KRAKEN_ANNOTATE_(0, value)
#define KRAKEN_MINIMIZE(value) KRAKEN_ANNOTATE_(1, value)
// Keeps an input for each different `value`.
#define KRAKEN_STATE(value) KRAKEN_ANNOTATE_(2, value)

#ifdef __KRAKEN__
#include <stdint.h>

#ifdef __cplusplus
extern "C"
#endif
    void
    __kraken_annotate(uint32_t annotation, uint32_t site, uint64_t value);

// The line and the lengths of two names tell the annotations of a program apart.
#define KRAKEN_ANNOTATE_(annotation, value)                                                                  \
  __kraken_annotate(                                                                                         \
      annotation,                                                                                            \
      (uint32_t)(((sizeof __FILE__ * 251 + sizeof #value) * 65599 + __LINE__) * 3 + (annotation)),           \
      (uint64_t)(value))
#else
#define KRAKEN_ANNOTATE_(annotation, value) ((void)sizeof((value) + 0))
#endif

#endif
