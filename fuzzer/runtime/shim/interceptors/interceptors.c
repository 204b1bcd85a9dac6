// Stands in for the C library's comparisons in a program whose sanitizer, if it has one, does not. So the
// shim also sees those that libstdc++ makes, and any other code that the compiler plugin has not compiled.
#define _GNU_SOURCE
#include "../shim.h"

#include <dlfcn.h>

#define UNPACK(...) __VA_ARGS__

// Outside a traced execution the call is a jump, which leaves no frame in a crash's stack.
// The real function is looked up early, since `dlsym` frees the message that `dlerror` has returned.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define INTERCEPT(type, name, hook, parameters, arguments)                                                   \
  void __sanitizer_weak_hook_##hook(void *caller, UNPACK parameters, type result);                           \
  static type(*real_##name) parameters;                                                                      \
  __attribute__((constructor(101))) static void find_##name(void) {                                          \
    real_##name = (type(*) parameters)dlsym(RTLD_NEXT, #name);                                               \
  }                                                                                                          \
  __attribute__((noinline, cold)) static type traced_##name(void *caller, UNPACK parameters) {               \
    if (!real_##name)                                                                                        \
      find_##name();                                                                                         \
    type result = real_##name arguments;                                                                     \
    __sanitizer_weak_hook_##hook(caller, UNPACK arguments, result);                                          \
    return result;                                                                                           \
  }                                                                                                          \
  KRAKEN_EXPORT __attribute__((weak)) type name parameters {                                                 \
    if (kraken_log || !real_##name)                                                                          \
      return traced_##name(__builtin_return_address(0), UNPACK arguments);                                   \
    return real_##name arguments;                                                                            \
  }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
INTERCEPT(int, memcmp, memcmp, (const void *a, const void *b, size_t len), (a, b, len))
INTERCEPT(int, bcmp, memcmp, (const void *a, const void *b, size_t len), (a, b, len))
INTERCEPT(int, strcmp, strcmp, (const char *a, const char *b), (a, b))
INTERCEPT(int, strncmp, strncmp, (const char *a, const char *b, size_t len), (a, b, len))
INTERCEPT(int, strcasecmp, strcasecmp, (const char *a, const char *b), (a, b))
INTERCEPT(int, strncasecmp, strncasecmp, (const char *a, const char *b, size_t len), (a, b, len))
INTERCEPT(char *, strstr, strstr, (const char *a, const char *b), (a, b))
INTERCEPT(char *, strcasestr, strcasestr, (const char *a, const char *b), (a, b))
INTERCEPT(void *, memmem, memmem, (const void *a, size_t a_len, const void *b, size_t b_len), (a, a_len, b, b_len))
// clang-format on
