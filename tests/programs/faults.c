// After the password, the next byte names a way to fail. Any other input is harmless.
#include "common.h"

UNINSTRUMENTED void hang(void) {
  for (;;)
    sink++;
}

UNINSTRUMENTED void hoard(void) {
  static void *volatile blocks[1024];
  for (size_t i = 0; i < 1024; i++) {
    blocks[i] = malloc(1 << 20);
    if (blocks[i])
      memset(blocks[i], 1, 1 << 20);
  }
  pause();
}

HARNESS {
  static int *volatile nowhere;
  if (size > 0) {
    SIXTEEN_BRANCHES(data[0] % 16);
  }
  if (size < 9 || !has_password(data, size))
    return 0;
  if (data[8] == 'a' && fputs("last words \033[2J\n", stderr) != EOF)
    abort();
  if (data[8] == 's')
    *nowhere = 1; // NOLINT(clang-analyzer-core.NullDereference)
  if (data[8] == 'e')
    exit(0);
  if (data[8] == 'h')
    hang();
  if (data[8] == 'm')
    hoard();
  if (data[8] == 'u')
    sink = INT32_MAX - 8 + (int)size;
  return 0;
}
