// Reads the file that it is given, or standard input. It insists on the extension .dat, and removes the file.
// "magic:" and one more byte make it fail; all other inputs end in one of several ways to exit.
#include "common.h"

static void parse(const char *data, size_t size) {
  static int *volatile nowhere;
  if (size < 7 || memcmp(data, "magic:", 6) != 0)
    return;
  if (data[6] == 's')
    *nowhere = 1; // NOLINT(clang-analyzer-core.NullDereference)
  if (data[6] == 'a')
    abort();
  if (data[6] == 'o')
    sink = (unsigned char)data[64 + sink];
}

static void overdo(const char *data, size_t size) {
  static char *volatile block;
  if (!has_password((const uint8_t *)data, size) || size < 9)
    return;
  block = data[8] == 'm' ? malloc(300 << 20) : NULL;
  if (block)
    memset(block, 1, 300 << 20);
  pause();
}

int main(int argc, char **argv) {
  static char data[64];
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  if (!file)
    abort();
  const size_t size = fread(data, 1, sizeof data, file);
  if (argc > 1 && (fclose(file) != 0 || remove(argv[1]) != 0 || !strstr(argv[1], ".dat")))
    return 2;
  overdo(data, size);
  parse(data, size);
  if (size % 2 == 1)
    _exit(3);
  return 4;
}
