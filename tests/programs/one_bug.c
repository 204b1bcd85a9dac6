// Fails in one way only, since libFuzzer's minimiser would wander to any other.
#include "common.h"

HARNESS {
  if (size >= 9 && has_password(data, size) && data[8] == 'a')
    abort();
  return 0;
}
