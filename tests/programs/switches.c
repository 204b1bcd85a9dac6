// Has a bug behind an option that only `getopt_long` knows, one behind an option that it compares itself, and
// one behind an option that only its help names. `--erase` aborts at once.
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int *volatile nowhere;
static volatile int sink;

__attribute__((noinline)) static void by_getopt(void) { *nowhere = 1; }
__attribute__((noinline)) static void by_comparison(void) { *nowhere = 2; }
__attribute__((noinline)) static void by_help(void) { *nowhere = 3; }

// This gives a fuzzer no hint.
__attribute__((no_sanitize("coverage"), noinline)) static unsigned hash(const char *word) {
  unsigned sum = 0;
  for (; *word; word++)
    sum = (sum * 31) + (unsigned char)*word;
  return sum;
}

int main(int count, char **words) {
  static const struct option names[] = {{"mode", required_argument, NULL, 'm'},
                                        {"erase", no_argument, NULL, 'e'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  // The user's own arguments are `--mine FILE`.
  if (count < 3 || strcmp(words[count - 2], "--mine") != 0)
    abort();
  FILE *file = fopen(words[count - 1], "r");
  const int is_ready = file && fgetc(file) == 'R';
  if (file)
    (void)fclose(file);
  for (int i = 1; i < count - 2; i++) {
    if (strcmp(words[i], "--it's-hidden") == 0 && is_ready)
      by_comparison();
    // This is the hash of `--quux`.
    if (hash(words[i]) == 1333352807U && is_ready)
      by_help();
  }
  for (int letter = 0; (letter = getopt_long(count - 2, words, "m:ehv", names, NULL)) != -1;) {
    if (letter == 'h')
      return puts("  --quux   do it anyway");
    if (letter == 'e')
      abort();
    if (letter == 'v')
      sink++;
    if (letter == 'm' && strcmp(optarg, "turbo") == 0 && is_ready)
      by_getopt();
  }
  return 0;
}
