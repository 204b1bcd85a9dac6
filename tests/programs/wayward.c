// Misbehaves as the variable MISCHIEF says: on inputs that begin with the password, or on all if ALWAYS is
// set. It is a harness, or with -DPROGRAM a program that reads standard input, in a loop with -DPERSISTENT
// too.
#define _GNU_SOURCE
#include "common.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

// NOLINTBEGIN: all of this is wrong on purpose.
static int *volatile nowhere;
static volatile int is_heap_locked;
__attribute__((section("__libfuzzer_extra_counters"))) static volatile uint8_t moods[4096];

UNINSTRUMENTED int is(const char *name) { return strcmp(getenv("MISCHIEF"), name) == 0; }

UNINSTRUMENTED void hang(int unused) {
  for (;;)
    pause();
}

UNINSTRUMENTED int recurse(volatile int *depth) {
  volatile int deeper = *depth + 1;
  return deeper < 0 ? 0 : recurse(&deeper) + deeper;
}

UNINSTRUMENTED void *crash(void *unused) {
  *nowhere = 1;
  return NULL;
}

UNINSTRUMENTED ssize_t stall(void *unused, const char *text, size_t len) {
  is_heap_locked = 1;
  hang(0);
  return 0;
}

// `malloc_stats` prints while it holds the heap's lock.
UNINSTRUMENTED void *lock_heap(void *unused) {
  stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = stall});
  setbuf(stderr, NULL);
  malloc_stats();
  return NULL;
}

UNINSTRUMENTED void die(void) {
  static char *volatile block;
  static pthread_t thread;
  static sigset_t all;
  sigfillset(&all);
  if (is("_exit"))
    _exit(0);
  if (is("kill"))
    raise(SIGKILL);
  if (is("recurse"))
    sink = recurse(&sink);
  if (is("crash in a thread") && pthread_create(&thread, NULL, crash, NULL) == 0)
    pthread_join(thread, NULL);
  if (is("crash in free") && (block = malloc(100000)) &&
      pthread_create(&thread, NULL, (void *)hang, NULL) == 0) {
    memset(block - 16, 0x41, 16);
    free(block);
  }
  if (is("hang in malloc") && pthread_create(&thread, NULL, lock_heap, NULL) == 0) {
    while (!is_heap_locked)
      usleep(100);
    block = malloc(100000);
  }
  if (is("crash blocked") || is("hang blocked"))
    sigprocmask(SIG_BLOCK, &all, NULL);
  if (is("hang in a handler")) {
    signal(SIGSEGV, hang);
    signal(SIGABRT, SIG_IGN);
  }
  if (is("close and crash"))
    closefrom(0);
  if (is("crash blocked") || is("hang in a handler") || is("close and crash"))
    crash(NULL);
  if (is("hang blocked"))
    hang(0);
  if (is("overflow") && (block = malloc(8)))
    sink = read(open("/dev/zero", O_RDONLY), block, 9);
  while (is("hoard") && (block = malloc(1 << 20)))
    memset(block, 1, 1 << 20);
}

// Writes over the start of each shared mapping that it may write, or with `force` over the worker's channel.
UNINSTRUMENTED void scribble(int force) {
  FILE *maps = fopen("/proc/self/maps", "r");
  char *start, *end, access[5];
  while (fscanf(maps, "%p-%p %4s%*[^\n]", &start, &end, access) == 3) {
    const size_t len = end - start;
    if (!force && strcmp(access, "rw-s") == 0)
      memset(start, 0xa5, len < 1 << 18 ? len : 1 << 18);
    if (force && strcmp(access, "r--s") == 0 && len == 1 << 17 && mprotect(start, len, PROT_WRITE) == 0)
      memset(start + (1 << 16), 0xa5, 4096);
  }
  fclose(maps);
}

UNINSTRUMENTED void meddle(void) {
  static char noise[1 << 20];
  if (is("scribble") || is("scribble and crash") || is("force"))
    scribble(is("force"));
  if (is("scribble and crash"))
    abort();
  if (is("fork and return"))
    fork();
  if (is("zombies") && fork() == 0)
    exit(0);
  if ((is("daemons") || is("daemon and hang") || is("kill the parent")) && fork() == 0 && setsid() > 0)
    hang(0);
  if (is("daemon and hang"))
    hang(0);
  for (int number = 1; is("signal the parent") && number < SIGSTOP; number++)
    kill(getppid(), number == SIGKILL ? 0 : number);
  if (is("kill the parent") && usleep(50000) == 0 && kill(getppid(), SIGKILL) == 0)
    hang(0);
  if (is("stop the parent") && kill(getppid(), SIGSTOP) == 0)
    abort();
  if (is("stop the parent once"))
    kill(getppid(), SIGSTOP);
  if (is("change directory"))
    sink = chdir("/");
  if (is("close"))
    closefrom(0);
  if (is("leak descriptors") && open("/dev/null", O_RDONLY) < 0)
    abort();
  if (is("leak descriptors") || is("dawdle"))
    usleep(is("dawdle") ? 5000 : 500);
  if (is("flood"))
    sink = write(STDERR_FILENO, noise, sizeof noise) + write(STDOUT_FILENO, noise, sizeof noise);
}

UNINSTRUMENTED void waver(const uint8_t *data, size_t size) {
  static unsigned age, is_armed;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  if (is("flaky"))
    moods[(now.tv_nsec ^ now.tv_nsec >> 12) % sizeof moods] = 1;
  if (is("age"))
    moods[age++ / 20 % sizeof moods] = 1;
  if (is("two steps") && size > 8 && data[8] == '1')
    is_armed = 1;
  if (is("two steps") && size > 8 && data[8] == '3' && is_armed)
    abort();
  if (is("storm") && size > 0 && data[0] % 2 == 1)
    abort();
  if (is("await go") && size > 2 && access("go", F_OK) == 0)
    abort();
}

// With the file `locked`, which the first to start makes, no other can start.
int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  if (is("start once") && open("locked", O_CREAT | O_EXCL, 0600) < 0) {
    // The first has time to begin.
    sleep(open("waited", O_CREAT | O_EXCL, 0600) < 0 ? 0 : 2);
    exit(1);
  }
  return 0;
}

HARNESS {
  if (size > 1) {
    SIXTEEN_BRANCHES(data[1] % 16);
  }
  if (is("storm") && size >= 10 && data[0] % 2 == 0 && memcmp(data + 2, "deep bug", 8) == 0)
    crash(NULL);
  if (getenv("ALWAYS") || has_password(data, size)) {
    die();
    meddle();
    waver(data, size);
  }
  return 0;
}

#ifdef PROGRAM
int main(void) {
  static uint8_t data[64];
#ifdef PERSISTENT
  while (__AFL_LOOP(100000))
#endif
  {
    const ssize_t size = read(STDIN_FILENO, data, sizeof data);
    LLVMFuzzerTestOneInput(data, size < 0 ? 0 : size);
  }
}
#endif
// NOLINTEND
