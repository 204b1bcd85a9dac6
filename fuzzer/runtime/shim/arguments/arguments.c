// Gives `main` the arguments of an input, and tells which options the program asks `getopt` for.
// It is linked into each program that is not static.
#define _GNU_SOURCE
#include "../shim.h"

#include <dlfcn.h>
#include <getopt.h>

const bool kraken_can_add_arguments = true;

typedef int main_function(int count, char **arguments, char **environment);
static main_function *programs_main;

// The tail calls, here and below, leave no frame in a stack.
static int start_main(int count, char **arguments, char **environment) {
  const struct kraken_arguments all = kraken_add_arguments((struct kraken_arguments){count, arguments});
  __attribute__((musttail)) return programs_main(all.count, all.words, environment);
}

int __real___libc_start_main(main_function *main, int count, char **arguments, void *init, void *fini,
                             void *loaders_fini, void *stack_end);

int __wrap___libc_start_main(main_function *main, int count, char **arguments, void *init, void *fini,
                             void *loaders_fini, void *stack_end) {
  programs_main = main;
  __attribute__((musttail)) return __real___libc_start_main(start_main, count, arguments, init, fini,
                                                            loaders_fini, stack_end);
}

static void note_options(const char *letters, const struct option *names) {
  static const void *noted[2];
  if (!kraken_log || (noted[0] == letters && noted[1] == names))
    return;
  noted[0] = letters, noted[1] = names;
  for (const char *at = letters; at && *at; at++)
    if (*at != ':' && *at != '+' && *at != '-')
      kraken_note_option("", *at,
                         at[1] != ':'   ? no_argument
                         : at[2] != ':' ? required_argument
                                        : optional_argument);
  for (const struct option *one = names; one && one->name; one++)
    kraken_note_option(one->name, one->flag ? 0 : one->val, one->has_arg);
}

// These are weak, since many programs bring their own.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define WATCH(name, names, parameters, arguments)                                                            \
  KRAKEN_EXPORT __attribute__((weak)) int name parameters {                                                  \
    static int(*real) parameters;                                                                            \
    if (!real)                                                                                               \
      real = (int(*) parameters)dlsym(RTLD_NEXT, #name);                                                     \
    note_options(letters, names);                                                                            \
    __attribute__((musttail)) return real arguments;                                                         \
  }
#define WATCH_SHORT(name)                                                                                    \
  WATCH(name, NULL, (int count, char *const *words, const char *letters), (count, words, letters))
#define WATCH_LONG(name)                                                                                     \
  WATCH(name, names,                                                                                         \
        (int count, char *const *words, const char *letters, const struct option *names, int *index),        \
        (count, words, letters, names, index))
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
WATCH_SHORT(getopt)
WATCH_SHORT(__posix_getopt)
WATCH_LONG(getopt_long)
WATCH_LONG(getopt_long_only)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
