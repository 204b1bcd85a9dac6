// The fork server, through which Kraken runs a program that has a `main` of its own. It starts only if
// KRAKEN_SERVER is set. Its client is fuzzer/campaign/src/program.
#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// These mirror forkserver/shm.rs and forkserver/client.rs, as the replay of a sequence does replay.rs.
enum { LOG = 4096, MODULES = 1 << 19, MAPS = 1 << 20, MAP_BYTES = 16 << 20, MAP_KINDS = KRAKEN_TOKENS + 1 };
enum { DONE = -1, READY = -2 };
struct header {
  uint32_t runner;
  uint32_t lens[MAP_KINDS];
  uint32_t modules_len;
};

enum { FIRST_DESCRIPTOR = 198, MAX_BUFFERED = 1 << 20 };

// Lets `kraken` recognise the program without running it.
__attribute__((used, retain, section(".kraken_program"))) static const char protocol[8] = "kraken06";

// `__AFL_INIT` puts a byte in this section.
extern const char __start_kraken_deferred[] __attribute__((weak, visibility("hidden")));

static uint8_t *shm;
static int orders, answers;
// The process that is running an input, until its coverage has been handed over.
static pid_t runner;
// A replay may be of several inputs: their file, each after its length, and the file that the program reads.
static int sequence = -1;
static bool is_replay;
static const char *input_path;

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

static void trace_if(bool trace) { kraken_trace_into(trace ? (void *)(shm + LOG) : NULL); }

// Copies every module's range of one kind into the shared memory, end to end.
static void publish(enum kraken_range_kind kind) {
  size_t count = 0;
  size_t len = 0;
  const struct kraken_range *ranges = kraken_ranges(kind, &count);
  for (size_t i = 0; i < count && len + ranges[i].len <= MAP_BYTES; len += ranges[i++].len)
    memcpy(shm + MAPS + ((size_t)kind * MAP_BYTES) + len, ranges[i].start, ranges[i].len);
  ((struct header *)shm)->lens[kind] = (uint32_t)len;
}

// Lists the length of each range of counters, a space, its module's path and a NUL.
static void publish_modules(void) {
  static size_t listed;
  size_t count = 0;
  uint32_t len = 0;
  const struct kraken_range *ranges = kraken_ranges(KRAKEN_COUNTERS, &count);
  if (count == listed)
    return;
  for (listed = 0; listed < count && MODULES + len + PATH_MAX + 32 < MAPS; listed++)
    len += 1 + sprintf((char *)shm + MODULES + len, "%zu %.*s", ranges[listed].len, PATH_MAX,
                       kraken_module_at((uintptr_t)ranges[listed].start).path);
  ((struct header *)shm)->modules_len = len;
}

static void forget_coverage(void) {
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_MARKS; kind++) {
    size_t count = 0;
    const struct kraken_range *ranges = kraken_ranges(kind, &count);
    for (size_t i = 0; i < count; i++)
      memset(ranges[i].start, 0, ranges[i].len);
  }
}

static void announce_input(void) {
  static const char running[] = "Running the input\n";
  syscall(SYS_write, STDERR_FILENO, running, sizeof running - 1);
}

static bool is_runner(void) { return runner != 0 && runner == getpid(); }

static void publish_coverage(void) {
  if (is_runner()) {
    publish(KRAKEN_COUNTERS);
    publish(KRAKEN_MARKS);
    publish_modules();
  }
}

// kraken-cc has the linker send a program's calls of `_exit` and `_Exit` here.
void __wrap__exit(int status) {
  publish_coverage();
  syscall(SYS_exit_group, status);
}

void __wrap__Exit(int status) { __wrap__exit(status); }

// Were a child of the program's to hold the pipe, the client would not see the server end.
static void drop_pipe(void) {
  if (runner != 0) {
    close(answers);
    runner = 0;
  }
}

// `__AFL_INIT`. In a campaign it returns once for each input, in a new process.
KRAKEN_EXPORT void __kraken_start(void) {
  static bool started;
  if (started || !(shm || is_replay))
    return;
  started = true;
  if (is_replay && sequence < 0)
    announce_input();
  if (!shm)
    return;
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_TOKENS; kind++)
    publish(kind);
  publish_modules();
  forget_coverage();
  // If the program ignores SIGCHLD, no status could be collected. Its children get its setting back.
  static const struct sigaction usual = {.sa_handler = SIG_DFL};
  static struct sigaction programs;
  sigaction(SIGCHLD, &usual, &programs);
  // Nor may a child end the server by signalling its parent.
  static sigset_t all;
  static sigset_t blocked;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &blocked);
  answer(READY);
  for (;;) {
    const bool trace = await_order_to_trace();
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (programs.sa_handler != SIG_DFL)
        sigaction(SIGCHLD, &programs, NULL);
      sigprocmask(SIG_SETMASK, &blocked, NULL);
      runner = getpid();
      ((struct header *)shm)->runner = (uint32_t)runner;
      if (trace)
        trace_if(trace);
      return;
    }
    int status = 0;
    while (child < 0 || waitpid(child, &status, 0) < 0)
      if (child < 0 || errno != EINTR)
        syscall(SYS_exit_group, 1);
    answer(status);
  }
}

// Puts the next input of the sequence in the program's file, and says when that is the last.
static bool load_from_sequence(void) {
  uint32_t len = 0;
  if (syscall(SYS_read, sequence, &len, sizeof len) != sizeof len)
    return false;
  const int file = open(input_path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (file < 0 || sendfile(file, sequence, NULL, len) != len)
    return false;
  close(file);
  lseek(STDIN_FILENO, 0, SEEK_SET);
  if (syscall(SYS_pread64, sequence, &len, 1, lseek(sequence, 0, SEEK_CUR)) == 0)
    announce_input();
  return true;
}

// `__AFL_LOOP`: true `limit` times in a campaign, each time for a new input, and otherwise once.
KRAKEN_EXPORT int __kraken_loop(unsigned limit) {
  static unsigned passes;
  if (sequence >= 0)
    return load_from_sequence();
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
  // Debuggers differ in how they redirect a program's input.
  const char *redirected = getenv("KRAKEN_STDIN");
  if (redirected && (!freopen(redirected, "r", stdin) || unsetenv("KRAKEN_STDIN") != 0))
    abort();
  char *list = getenv("KRAKEN_SERVER");
  if (!list)
    return;
  kraken_trace_crashes();
  is_replay = !*list;
  if (!is_replay) {
    const int file = take_descriptor(&list);
    orders = take_descriptor(&list);
    answers = take_descriptor(&list);
    void *mapped =
        mmap(NULL, MAPS + ((size_t)MAP_KINDS * MAP_BYTES), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (mapped == MAP_FAILED || atexit(publish_coverage) != 0 || pthread_atfork(NULL, NULL, drop_pipe) != 0)
      abort();
    shm = mapped;
  }
  const char *recorded = getenv("KRAKEN_SEQUENCE");
  input_path = getenv("KRAKEN_INPUT");
  if (is_replay && recorded && input_path)
    sequence = open(recorded, O_RDONLY | O_CLOEXEC);
  unsetenv("KRAKEN_SERVER");
  if (!__start_kraken_deferred)
    __kraken_start();
}
