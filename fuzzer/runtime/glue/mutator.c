// Finds a harness's custom mutator and crossover, each null if it has none. Stable Rust cannot declare weak
// symbols.
#define _GNU_SOURCE
#include <dlfcn.h>

__attribute__((weak, visibility("default"))) void LLVMFuzzerCustomMutator(void);
__attribute__((weak, visibility("default"))) void LLVMFuzzerCustomCrossOver(void);

// Atheris has them in libraries, which it loads only after the program's symbols have been resolved.
#define FIND(name) ((name) ? (void *)(name) : dlsym(RTLD_DEFAULT, #name))

void *kraken_custom_mutator(void) { return FIND(LLVMFuzzerCustomMutator); }

void *kraken_custom_crossover(void) { return FIND(LLVMFuzzerCustomCrossOver); }
