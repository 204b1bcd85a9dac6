// Has little to cover. The third worker to arrive leaves a file when it meets the password.
#include "common.h"

UNINSTRUMENTED void witness(void) {
  if (arrival() == 2)
    close(open("witness", O_WRONLY | O_CREAT, 0600));
}

HARNESS {
  arrival();
  if (size == 0)
    return 0;
  SIXTEEN_BRANCHES(data[size - 1] % 16);
  if (has_password(data, size))
    witness();
  return 0;
}
