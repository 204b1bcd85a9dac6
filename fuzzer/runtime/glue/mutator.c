// Calls a harness's custom mutator and crossover. Stable Rust cannot declare weak symbols.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

typedef size_t mutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
typedef size_t crossover(const uint8_t *first, size_t first_size, const uint8_t *second, size_t second_size,
                         uint8_t *out, size_t max_size, unsigned seed);

__attribute__((weak, visibility("default"))) mutator LLVMFuzzerCustomMutator;
__attribute__((weak, visibility("default"))) crossover LLVMFuzzerCustomCrossOver;

static mutator *targets_mutator;
static crossover *targets_crossover;

// An unwinder takes a function that has this for the end of the stack. So a C++ exception ends the process
// with its message, and cannot pass through the engine to a handler of Atheris's.
#ifdef __x86_64__
#define END_OF_STACK __asm__ volatile(".cfi_undefined rip")
#else
#define END_OF_STACK __asm__ volatile(".cfi_undefined x30")
#endif

__attribute__((disable_tail_calls)) static size_t mutate(uint8_t *data, size_t size, size_t max_size,
                                                         unsigned seed) {
  END_OF_STACK;
  return targets_mutator(data, size, max_size, seed);
}

__attribute__((disable_tail_calls)) static size_t cross(const uint8_t *first, size_t first_size,
                                                        const uint8_t *second, size_t second_size,
                                                        uint8_t *out, size_t max_size, unsigned seed) {
  END_OF_STACK;
  return targets_crossover(first, first_size, second, second_size, out, max_size, seed);
}

// Atheris has them in libraries, which it loads only after the program's symbols have been resolved.
#define FIND(name) ((name) ? (void *)(name) : dlsym(RTLD_DEFAULT, #name))

// Each of these two returns null if the harness has no such function.
mutator *kraken_custom_mutator(void) {
  targets_mutator = (mutator *)FIND(LLVMFuzzerCustomMutator);
  return targets_mutator ? mutate : NULL;
}

crossover *kraken_custom_crossover(void) {
  targets_crossover = (crossover *)FIND(LLVMFuzzerCustomCrossOver);
  return targets_crossover ? cross : NULL;
}
