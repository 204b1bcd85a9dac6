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

// NOLINTBEGIN: these are bugs on purpose.
__attribute__((noinline)) static void misuse_memory(const uint8_t *data, uint8_t how) {
  static char *volatile block;
  if (how == 'l' || how == 'o' || how == 'i')
    block = malloc(24);
  if (how == 'b')
    block = malloc(300 << 20);
  if (how == 'o')
    block[24] = 1;
  if (how == 'i' && block[3] == 7)
    sink = 1;
  if (how == 'w')
    *(volatile uint8_t *)data = 0;
  if (how != 'l')
    free(block);
  block = NULL;
}
// NOLINTEND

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
  if (data[8] == 'z')
    usleep(2200000);
  if (data[8] == 'p' && puts("to output") != EOF)
    (void)fputs("to errors\n", stderr);
  misuse_memory(data, data[8]);
  return 0;
}
