// The engine's clock. A harness may replace `clock_gettime` to be repeatable, and no hang would ever be
// found.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int (*in_c_library)(clockid_t, struct timespec *);

__attribute__((constructor(101))) static void find_clock(void) {
  void *library = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
  if (library)
    in_c_library = (int (*)(clockid_t, struct timespec *))dlsym(library, "clock_gettime");
}

// When the engine is packed, its calls of `clock_gettime` are given this name.
int kraken_clock_gettime(clockid_t clock, struct timespec *time) {
  return in_c_library ? in_c_library(clock, time) : (int)syscall(SYS_clock_gettime, clock, time);
}
