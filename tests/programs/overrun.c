// Reads one byte past an input that begins with '!'.
#include "common.h"

HARNESS {
  if (size > 0 && data[0] == '!')
    sink = data[size];
  return 0;
}
