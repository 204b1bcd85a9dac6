// A custom mutator that returns the files of the folder $POOL in turn, so that any two engines run the same
// inputs. It is preloaded, so the target is built as usual.
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct input {
  uint8_t *bytes;
  size_t len;
};

static struct input *inputs;
static int count;
static int next;

static int is_input(const struct dirent *entry) { return entry->d_name[0] != '.'; }

static void read_pool(void) {
  const char *path = getenv("POOL");
  struct dirent **entries = NULL;
  count = path ? scandir(path, &entries, is_input, alphasort) : 0;
  if (count <= 0)
    errx(1, "POOL names no folder of inputs");
  const int folder = open(path, O_DIRECTORY);
  inputs = calloc(count, sizeof *inputs);
  if (folder < 0 || !inputs)
    err(1, "%s", path);
  for (int i = 0; i < count; i++) {
    struct stat facts;
    const int file = openat(folder, entries[i]->d_name, O_RDONLY);
    if (file < 0 || fstat(file, &facts) != 0)
      err(1, "%s", entries[i]->d_name);
    inputs[i] = (struct input){malloc(facts.st_size + 1), facts.st_size};
    if (!inputs[i].bytes || read(file, inputs[i].bytes, facts.st_size) != facts.st_size)
      err(1, "%s", entries[i]->d_name);
    close(file);
    free(entries[i]);
  }
  free((void *)entries);
  close(folder);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  (void)size;
  (void)seed;
  if (!inputs)
    read_pool();
  const struct input input = inputs[next];
  next = (next + 1) % count;
  const size_t len = input.len < max_size ? input.len : max_size;
  if (input.bytes)
    memcpy(data, input.bytes, len);
  return len;
}
