// The judge's engine: runs a harness on the files whose paths, each ended by a NUL, come on standard input.
//
// A child process runs the inputs, and is replaced when one crashes or hangs it. No counts are lost that way,
// as long as the profile is in continuous mode, which keeps the counters in a shared mapping of the file.
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
__attribute__((weak)) int LLVMFuzzerInitialize(int *argc, char ***argv);

enum { SECONDS_PER_INPUT = 3 };

// Shared between the parent and its children.
struct progress {
  size_t started;
  int unreadable;
};

static char **paths;
static size_t count;

static void read_paths(void) {
  char *path = NULL;
  for (size_t capacity = 0; getdelim(&path, &capacity, '\0', stdin) > 0; path = NULL, capacity = 0) {
    char **longer = realloc(paths, (count + 1) * sizeof *paths);
    if (!longer)
      err(1, "realloc");
    paths = longer;
    paths[count++] = path;
  }
  free(path);
}

static void run_file(const char *path, struct progress *progress) {
  struct stat status;
  FILE *file = fopen(path, "rb");
  uint8_t *data = file && fstat(fileno(file), &status) == 0 ? malloc(status.st_size + 1) : NULL;
  if (!data) {
    progress->unreadable = 1;
    err(1, "%s", path);
  }
  size_t size = fread(data, 1, status.st_size, file);
  fclose(file);
  alarm(SECONDS_PER_INPUT);
  LLVMFuzzerTestOneInput(data, size);
  free(data);
}

int main(int argc, char **argv) {
  read_paths();
  struct progress *progress =
      mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (progress == MAP_FAILED)
    err(1, "mmap");
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  setrlimit(RLIMIT_AS, &(struct rlimit){4ull << 30, 4ull << 30});

  while (progress->started < count && !progress->unreadable) {
    size_t before = progress->started;
    pid_t child = fork();
    if (child < 0)
      err(1, "fork");
    if (child == 0) {
      if (LLVMFuzzerInitialize)
        LLVMFuzzerInitialize(&argc, &argv);
      while (progress->started < count)
        run_file(paths[progress->started++], progress);
      _exit(0);
    }
    waitpid(child, NULL, 0);
    if (progress->started == before)
      errx(1, "the harness failed in LLVMFuzzerInitialize");
  }
  return progress->unreadable;
}
