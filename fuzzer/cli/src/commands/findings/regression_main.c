// Runs a fuzz harness on saved inputs, with any compiler and without a fuzzer:
//
//   cc -fsanitize=address this_file.c harness.c library.c -o regressions_test
//   ./regressions_test FILE_OR_FOLDER...
//
// Each input gets a process of its own. The exit status is 1 if any fails, and 2 if one cannot be read.
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#include <dirent.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

// An input that runs for longer has failed.
#ifndef TIMEOUT_SECONDS
#define TIMEOUT_SECONDS 25
#endif

#ifdef __cplusplus
extern "C" {
#endif
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);
#ifdef __cplusplus
}
#endif

static int argument_count, inputs, failures;
static char **arguments;

static void give_up(const char *path) {
  perror(path);
  _exit(2);
}

static void run_file(const char *path, size_t size) {
  // The buffer has the input's very size, so that a sanitizer sees a read past its end.
  uint8_t *data = (uint8_t *)malloc(size);
  FILE *file = fopen(path, "rb");
  if (!file || (size > 0 && (!data || fread(data, 1, size, file) != size)))
    give_up(path);
  fclose(file);
  const pid_t child = fork();
  if (child == 0) {
    if (LLVMFuzzerInitialize)
      LLVMFuzzerInitialize(&argument_count, &arguments);
    alarm(TIMEOUT_SECONDS);
    LLVMFuzzerTestOneInput(data, size);
    free(data);
    // A harness that calls exit has failed too, so the end has a status of its own.
    exit(99);
  }
  free(data);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child)
    give_up(path);
  inputs++;
  if (!WIFEXITED(status) || WEXITSTATUS(status) != 99) {
    fprintf(stderr, "%s fails\n", path);
    failures++;
  }
}

static void run(const char *path) {
  struct stat facts;
  if (stat(path, &facts) != 0)
    give_up(path);
  if (!S_ISDIR(facts.st_mode)) {
    run_file(path, (size_t)facts.st_size);
    return;
  }
  struct dirent **entries = NULL;
  const int count = scandir(path, &entries, NULL, alphasort);
  if (count < 0)
    give_up(path);
  for (int i = 0; i < count; i++) {
    char inner[4096];
    if (snprintf(inner, sizeof inner, "%s/%s", path, entries[i]->d_name) >= (int)sizeof inner)
      give_up(path);
    if (entries[i]->d_name[0] != '.')
      run(inner);
    free(entries[i]);
  }
  free((void *)entries);
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s FILE_OR_FOLDER...\n", argv[0]);
    return 2;
  }
  argument_count = 1;
  arguments = argv;
  for (int i = 1; i < argc; i++)
    run(argv[i]);
  fprintf(stderr, "%d of %d inputs fail\n", failures, inputs);
  return failures > 0;
}
