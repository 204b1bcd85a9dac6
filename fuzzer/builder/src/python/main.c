// The `main` of a target that runs an Atheris script. Atheris finds the engine in this program, and so does
// not load its own libFuzzer. mod.rs defines these strings.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char python_path[], script_path[], start_code[];

int Py_BytesMain(int count, char **words);

#if __has_feature(address_sanitizer)
// The interpreter keeps much memory that LeakSanitizer would report.
const char *__asan_default_options(void) { return "detect_leaks=0"; }

// Python's own allocator would hide the ends of small objects from ASan.
static void prepare_sanitizer(void) { setenv("PYTHONMALLOC", "malloc", 0); }
#else
static char *(*real_dlerror)(void);

// A package may go on in silence without an extension that it cannot load.
char *dlerror(void) {
  char *error = real_dlerror ? real_dlerror() : NULL;
  const int lacks_asan = error && strstr(error, "undefined symbol: __asan_");
  if (lacks_asan || (error && strstr(error, "undefined symbol: __ubsan_"))) {
    (void)fprintf(stderr, "%s\nThat extension needs `kraken build %s --sanitizer %s`\n", error, script_path,
                  lacks_asan ? "address" : "undefined");
    _exit(1);
  }
  return error;
}

static void prepare_sanitizer(void) { real_dlerror = (char *(*)(void))dlsym(RTLD_NEXT, "dlerror"); }
#endif

int main(int count, char **arguments) {
  prepare_sanitizer();
  // Each process must see the members of a set in the same order, or a finding might not repeat.
  setenv("PYTHONHASHSEED", "0", 0);
  char *words[count + 5];
  words[0] = python_path;
  // A process that fails does not flush Python's buffers.
  words[1] = "-u";
  words[2] = "-c";
  words[3] = start_code;
  words[4] = script_path;
  memcpy((void *)&words[5], (void *)&arguments[1], count * sizeof *words);
  const int status = Py_BytesMain(count + 4, words);
  (void)fprintf(stderr, "%s has ended without a call of atheris.Fuzz()\n", script_path);
  return status ? status : 1;
}
