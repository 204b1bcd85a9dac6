// Offers the hooks to shared libraries: see library/forwarders.c.
#include "hooks.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define DECLARE(attributes, name, parameters, arguments) attributes void name parameters;
#define ENTER(attributes, name, parameters, arguments) name,
// NOLINTEND(bugprone-macro-parentheses)

KRAKEN_HOOKS(DECLARE)
int __kraken_loop(unsigned limit);
unsigned char *__kraken_input(void);
unsigned __kraken_input_len(void);

__attribute__((used, retain)) const struct kraken_hooks kraken_hooks = {
    __kraken_loop, __kraken_input, __kraken_input_len, KRAKEN_HOOKS(ENTER)};

// This is a `struct kraken_note`. C cannot initialise a distance between two symbols.
__attribute__((used)) static void define_note(void) {
  __asm__(".pushsection .note.kraken, \"a\", %%note\n"
          ".balign 4\n"
          ".long 7, 8, 1\n"
          ".asciz \"Kraken\\0\"\n"
          ".long kraken_hooks - ., %c0\n"
          ".popsection"
          :
          : "i"(sizeof kraken_hooks));
}
