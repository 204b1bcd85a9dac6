// The fork server, through which Kraken runs a program that has a `main` of its own. It starts only if
// KRAKEN_SERVER is set. Its client is fuzzer/campaign/src/program.
#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// These mirror program/arena.rs and program/server.rs.
enum { LOG = 4096, MAPS = 1 << 20, MAP_BYTES = 16 << 20, MAP_KINDS = KRAKEN_TOKENS + 1 };
enum { DONE = -1, READY = -2 };
struct header {
  uint32_t runner;
  uint32_t lens[MAP_KINDS];
};

enum { FIRST_DESCRIPTOR = 198, MAX_BUFFERED = 1 << 20 };

// Lets `kraken` recognise the program without running it.
__attribute__((used, retain, section(".kraken_program"))) static const char protocol[8] = "kraken02";

// `__AFL_INIT` puts a byte in this section.
extern const char __start_kraken_deferred[] __attribute__((weak, visibility("hidden")));

static uint8_t *arena;
static int orders, answers;
// The process that is running an input, until its coverage has been handed over.
static pid_t runner;

// The plain system calls, here and below, keep a sanitizer from judging our buffers.
static void answer(int32_t message) {
  while (syscall(SYS_write, answers, &message, sizeof message) < 0)
    if (errno != EINTR)
      syscall(SYS_exit_group, 1);
}

static bool await_order_to_trace(void) {
  uint8_t trace = 0;
  long received = 0;
  while ((received = syscall(SYS_read, orders, &trace, 1)) < 1)
    if (received == 0 || errno != EINTR)
      syscall(SYS_exit_group, 0);
  return trace;
}

static void trace_if(bool trace) { kraken_trace_into(trace ? (void *)(arena + LOG) : NULL); }

// Copies every module's range of one kind into the arena, end to end.
static void publish(enum kraken_range_kind kind) {
  size_t count = 0;
  size_t len = 0;
  const struct kraken_range *ranges = kraken_ranges(kind, &count);
  for (size_t i = 0; i < count && len + ranges[i].len <= MAP_BYTES; len += ranges[i++].len)
    memcpy(arena + MAPS + ((size_t)kind * MAP_BYTES) + len, ranges[i].start, ranges[i].len);
  ((struct header *)arena)->lens[kind] = (uint32_t)len;
}

static void forget_coverage(void) {
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_MARKS; kind++) {
    size_t count = 0;
    const struct kraken_range *ranges = kraken_ranges(kind, &count);
    for (size_t i = 0; i < count; i++)
      memset(ranges[i].start, 0, ranges[i].len);
  }
}

static bool is_runner(void) { return runner != 0 && runner == getpid(); }

static void publish_coverage(void) {
  if (is_runner()) {
    publish(KRAKEN_COUNTERS);
    publish(KRAKEN_MARKS);
  }
}

// kraken-cc has the linker send a program's calls of `_exit` and `_Exit` here.
void __wrap__exit(int status) {
  publish_coverage();
  syscall(SYS_exit_group, status);
}

void __wrap__Exit(int status) { __wrap__exit(status); }

// `__AFL_INIT`. In a campaign it returns once for each input, in a new process.
KRAKEN_EXPORT void __kraken_start(void) {
  static bool started;
  if (!arena || started)
    return;
  started = true;
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_TOKENS; kind++)
    publish(kind);
  forget_coverage();
  // If the program ignores SIGCHLD, no status could be collected. Its children get its setting back.
  static const struct sigaction usual = {.sa_handler = SIG_DFL};
  static struct sigaction programs;
  sigaction(SIGCHLD, &usual, &programs);
  answer(READY);
  for (;;) {
    const bool trace = await_order_to_trace();
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (programs.sa_handler != SIG_DFL)
        sigaction(SIGCHLD, &programs, NULL);
      runner = getpid();
      if (trace)
        trace_if(trace);
      return;
    }
    ((struct header *)arena)->runner = (uint32_t)child;
    int status = 0;
    while (child < 0 || waitpid(child, &status, 0) < 0)
      if (child < 0 || errno != EINTR)
        syscall(SYS_exit_group, 1);
    answer(status);
  }
}

// `__AFL_LOOP`: true `limit` times in a campaign, each time for a new input, and otherwise once.
KRAKEN_EXPORT int __kraken_loop(unsigned limit) {
  static unsigned passes;
  __kraken_start();
  if (passes++ > 0) {
    publish_coverage();
    if (!is_runner() || passes > limit) {
      runner = 0;
      return 0;
    }
    answer(DONE);
    trace_if(await_order_to_trace());
  }
  if (is_runner())
    forget_coverage();
  return 1;
}

// `__AFL_FUZZ_TESTCASE_BUF` and `__AFL_FUZZ_TESTCASE_LEN`, which reads standard input into it.
KRAKEN_EXPORT unsigned char *__kraken_input(void) {
  static unsigned char buffer[MAX_BUFFERED];
  return buffer;
}

KRAKEN_EXPORT unsigned __kraken_input_len(void) {
  static size_t piped;
  ssize_t len = pread(STDIN_FILENO, __kraken_input(), MAX_BUFFERED, 0);
  if (len >= 0)
    return (unsigned)len;
  while ((len = read(STDIN_FILENO, __kraken_input() + piped, MAX_BUFFERED - piped)) > 0)
    piped += (size_t)len;
  return (unsigned)piped;
}

// Takes the next number of a list as a descriptor, and moves it out of the program's way.
static int take_descriptor(char **list) {
  const int given = (int)strtol(*list, list, 10);
  const int moved = fcntl(given, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR);
  if (moved < 0)
    return given;
  close(given);
  return moved;
}

// The shim is linked last, so this runs after the program's own constructors.
__attribute__((constructor)) static void connect_to_client(void) {
  char *list = getenv("KRAKEN_SERVER");
  if (!list)
    return;
  kraken_trace_crashes();
  // A replay wants only the stack traces.
  if (*list) {
    const int file = take_descriptor(&list);
    orders = take_descriptor(&list);
    answers = take_descriptor(&list);
    void *mapped =
        mmap(NULL, MAPS + ((size_t)MAP_KINDS * MAP_BYTES), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED || atexit(publish_coverage) != 0)
      abort();
    arena = mapped;
  }
  unsetenv("KRAKEN_SERVER");
  if (!__start_kraken_deferred)
    __kraken_start();
}
