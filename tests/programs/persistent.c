// Uses AFL++'s macros where the compiler has them. It counts its starts, and the processes that take inputs.
#include "common.h"

#include <signal.h>

#ifdef __AFL_HAVE_MANUAL_CONTROL
__AFL_FUZZ_INIT();

int main(void) {
  count(ARRIVALS);
  (void)signal(SIGCHLD, SIG_IGN);
  __AFL_INIT();
  count(EXECUTIONS);
  const unsigned char *data = __AFL_FUZZ_TESTCASE_BUF;
  while (__AFL_LOOP(100)) {
    const unsigned size = __AFL_FUZZ_TESTCASE_LEN;
    if (size >= 8 && memcmp(data, "persists", 8) == 0 && getenv("ARMED"))
      abort();
  }
  return 0;
}
#endif
