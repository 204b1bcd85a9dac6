// The fork server, through which Kraken runs a program that has a `main` of its own. It starts only if
// KRAKEN_SERVER is set. Its client is fuzzer/targets/src/forkserver.
#define _GNU_SOURCE
#include "scores.h"
#include "shim.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// These mirror forkserver/shm.rs and forkserver/client.rs, as the replay of a sequence does replay.rs.
enum {
  LOG = 4096,
  SCORES = 1 << 18,
  MODULES = 1 << 19,
  ARGUMENTS = 3 << 18,
  OPTIONS = ARGUMENTS + (8 << 10),
  MAPS = 1 << 20,
  MAP_BYTES = 16 << 20,
  MAP_KINDS = KRAKEN_TOKENS + 1
};
enum { DONE = -1, READY = -2 };
// The bits of an order.
enum { TRACE = 1, REWIND = 2, PASSED_ON = 4 };
struct header {
  uint32_t runner;
  uint32_t lens[MAP_KINDS];
  uint32_t modules_len;
  uint32_t has_threads;
  uint32_t stack_depth;
  uint32_t obstacle;
  uint32_t rewinds;
  // An order that a runner has read, and that needs a new one.
  uint32_t order;
  // Whether a runner that has been rewound is waiting for an order, so that its end is no answer to one.
  uint32_t is_idle;
  uint32_t can_add_arguments;
  // The input's own arguments: how many of the program's come before them, and their bytes, with a NUL after
  // each.
  uint32_t arguments_at, arguments_len;
  uint32_t options_len;
};

enum { FIRST_DESCRIPTOR = 198 };
// What this process is. A runner that was started anew gets its role after the descriptors in KRAKEN_SERVER.
enum role { SERVER, RUNNER, TRACING_RUNNER };

// Lets `kraken` recognise the program without running it.
__attribute__((used, retain, section(".kraken_program"))) static const char protocol[8] = "kraken10";

// `__AFL_INIT` puts a byte in this section.
extern const char __start_kraken_deferred[] __attribute__((weak, visibility("hidden")));

static uint8_t *shm;
static int shm_file, orders, answers;
static enum role role;
// How often `__AFL_LOOP` has been evaluated.
static unsigned passes;
// The process that is running an input, until its coverage has been handed over.
static pid_t runner;
// Whether that has happened since the process was forked.
static bool has_published;
// A replay may be of several inputs: their file, each after its length, and the file that the program reads.
static int sequence = -1;
static bool is_replay;
static const char *input_path;
// The C library keeps what the server has loaded, so a program's `setlocale` need not open a dozen files for
// each input.
__attribute__((used)) static locale_t loaded_locale;

// The plain system calls, here and below, keep a sanitizer from judging our buffers.
static void answer(int32_t message) {
  while (syscall(SYS_write, answers, &message, sizeof message) < 0)
    if (errno != EINTR)
      syscall(SYS_exit_group, 1);
}

static unsigned await_order(void) {
  uint8_t order = 0;
  long received = 0;
  while ((received = syscall(SYS_read, orders, &order, 1)) < 1)
    if (received == 0 || errno != EINTR)
      syscall(SYS_exit_group, 0);
  return order;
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
  for (listed = 0; listed < count && MODULES + len + PATH_MAX + 32 < ARGUMENTS; listed++)
    len += 1 + sprintf((char *)shm + MODULES + len, "%zu %.*s", ranges[listed].len, PATH_MAX,
                       kraken_module_at((uintptr_t)ranges[listed].start).path);
  ((struct header *)shm)->modules_len = len;
}

static void announce_input(void) { kraken_report("Running the input\n"); }

bool kraken_is_runner(void) { return runner != 0 && runner == getpid(); }

bool kraken_is_persistent(void) { return passes > 0; }

struct kraken_arguments kraken_add_arguments(struct kraken_arguments given) {
  enum { MAX_LEN = OPTIONS - ARGUMENTS };
  const struct header *header = (const struct header *)shm;
  if (!runner || header->arguments_len == 0 || header->arguments_len > MAX_LEN)
    return given;
  // The program may write to them, and the block is no leak for as long as this points to it.
  static char **words;
  const size_t len = header->arguments_len;
  const size_t most = given.count + len + 1;
  words = malloc((most * sizeof *words) + len);
  if (!words)
    abort();
  char *text = memcpy(words + most, shm + ARGUMENTS, len);
  int count = 0;
  for (int i = 0; i <= given.count; i++) {
    for (size_t at = 0; (uint32_t)i == header->arguments_at + 1 && at < len; at++)
      if (at == 0 || text[at - 1] == 0)
        words[count++] = text + at;
    words[count++] = given.words[i];
  }
  return (struct kraken_arguments){count - 1, words};
}

// Each entry is the digit of `value`, the letter or a space, the name and a NUL.
void kraken_note_option(const char *name, int letter, int value) {
  enum { MAX_ENTRY = 128 };
  struct header *header = (struct header *)shm;
  if (runner && header->options_len < MAPS - OPTIONS - MAX_ENTRY)
    header->options_len += 1 + sprintf((char *)shm + OPTIONS + header->options_len, "%d%c%.100s", value & 3,
                                       letter > ' ' && letter <= '~' ? letter : ' ', name);
}

static void publish_coverage(void) {
  if (runner || is_replay)
    kraken_collect_children();
  if (kraken_is_runner()) {
    kraken_end_coverage();
    ((struct header *)shm)->stack_depth = (uint32_t)kraken_stack_depth();
    publish(KRAKEN_COUNTERS);
    publish(KRAKEN_MARKS);
    publish_modules();
    has_published = true;
  }
}

// kraken-cc has the linker send a program's calls of `_exit` and `_Exit` here.
__attribute__((weak, visibility("default"))) void __real__exit(int status);
void __wrap__exit(int status) {
  kraken_end_child();
  publish_coverage();
  if (!shm && __real__exit)
    __real__exit(status);
  syscall(SYS_exit_group, status);
}

void __wrap__Exit(int status) { __wrap__exit(status); }

// Were a child of the program's to hold the pipe, the client would not see the server end.
static void drop_pipe(void) {
  if (runner != 0) {
    syscall(SYS_close, answers);
    runner = 0;
  }
}

static void hand_over(void) {
  if (!has_published)
    publish_coverage();
}

// The order for the input that this process is running.
static unsigned order;

static void await_next_input(int status) {
  struct header *header = (struct header *)shm;
  header->rewinds++;
  header->is_idle = true;
  answer(W_EXITCODE(status, 0));
  order = await_order();
  header->is_idle = false;
  if (!(order & REWIND)) {
    header->order = order | PASSED_ON;
    syscall(SYS_exit_group, 0);
  }
}

// Makes a child of the server run its input in a new image, in which the constructors start their threads
// again.
static void restart_as_runner(bool trace) {
  static char variable[80];
  (void)snprintf(variable, sizeof variable, "KRAKEN_SERVER=%d %d %d %d", shm_file, orders, answers,
                 trace ? TRACING_RUNNER : RUNNER);
  const int inherited[] = {shm_file, orders, answers};
  for (size_t i = 0; i < sizeof inherited / sizeof *inherited; i++)
    fcntl(inherited[i], F_SETFD, 0);
  kraken_restart(variable);
}

// `__AFL_INIT`. In a campaign it returns once for each input, in a new process.
KRAKEN_EXPORT void __kraken_start(void) {
  static bool started;
  if (started || !(shm || is_replay))
    return;
  started = true;
  if (is_replay || role != SERVER)
    kraken_watch_children();
  if (is_replay && sequence < 0)
    announce_input();
  if (!shm)
    return;
  if (role != SERVER) {
    runner = getpid();
    kraken_begin_coverage();
    trace_if(role == TRACING_RUNNER);
    return;
  }
  struct header *header = (struct header *)shm;
  const bool has_threads = kraken_has_threads();
  header->has_threads = has_threads;
  header->can_add_arguments = &kraken_can_add_arguments && !__start_kraken_deferred;
  header->order = 0;
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_TOKENS; kind++)
    publish(kind);
  publish_modules();
  kraken_begin_coverage();
  loaded_locale = newlocale(LC_ALL_MASK, "", NULL);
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
    order = header->order ? header->order : await_order();
    header->order = header->rewinds = header->is_idle = 0;
    header->obstacle = KRAKEN_NO_OBSTACLE;
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (programs.sa_handler != SIG_DFL)
        sigaction(SIGCHLD, &programs, NULL);
      sigprocmask(SIG_SETMASK, &blocked, NULL);
      runner = getpid();
      header->runner = (uint32_t)runner;
      if (has_threads)
        restart_as_runner(order & TRACE);
      kraken_watch_children();
      static struct kraken_rewinder rewinder = {hand_over, await_next_input, NULL};
      rewinder.obstacle = &header->obstacle;
      if (order & REWIND) {
        // Each write would cost a signal. No failure's message is lost, since a fork then runs the input
        // again.
        static char messages[BUFSIZ];
        (void)setvbuf(stderr, messages, _IOFBF, sizeof messages);
        kraken_begin_rewinding(&rewinder);
      }
      if (order & TRACE)
        trace_if(true);
      return;
    }
    int status = 0;
    while (child < 0 || waitpid(child, &status, 0) < 0)
      if (child < 0 || errno != EINTR)
        syscall(SYS_exit_group, 1);
    if (!header->order && !header->is_idle)
      answer(status);
  }
}

// Makes `stdin` forget what it has buffered of the last input, and that it has seen the end of that.
static void rewind_stdin(void) {
  __fpurge(stdin);
  (void)fflush(stdin);
  clearerr(stdin);
  lseek(STDIN_FILENO, 0, SEEK_SET);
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
  rewind_stdin();
  if (syscall(SYS_pread64, sequence, &len, 1, lseek(sequence, 0, SEEK_CUR)) == 0)
    announce_input();
  return true;
}

// `__AFL_LOOP`: true `limit` times in a campaign, each time for a new input, and otherwise once.
KRAKEN_EXPORT int __kraken_loop(unsigned limit) {
  if (sequence >= 0) {
    kraken_collect_children();
    return load_from_sequence();
  }
  __kraken_start();
  kraken_stop_rewinding(KRAKEN_LOOPS);
  if (passes++ > 0) {
    publish_coverage();
    if (!kraken_is_runner() || passes > limit) {
      runner = 0;
      return 0;
    }
    answer(DONE);
    trace_if(await_order() & TRACE);
    rewind_stdin();
  }
  if (kraken_is_runner())
    kraken_begin_coverage();
  return 1;
}

// Takes the next number of a list as a descriptor, and moves it out of the program's way.
static int take_descriptor(char **list) {
  const int given = (int)strtol(*list, list, 10);
  const int moved = fcntl(given, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR);
  if (moved < 0)
    return given;
  close(given);
  kraken_spare_descriptor(moved);
  return moved;
}

// A constructor of the program's may redirect it.
__attribute__((constructor(101))) static void keep_stderr(void) {
  if (getenv("KRAKEN_SERVER"))
    kraken_keep_stderr();
}

// The shim is linked last, so this runs after the program's own constructors.
__attribute__((constructor)) static void connect_to_client(int count, char **arguments) {
  // Debuggers differ in how they redirect a program's input.
  const char *redirected = getenv("KRAKEN_STDIN");
  if (redirected && (!freopen(redirected, "r", stdin) || unsetenv("KRAKEN_STDIN") != 0))
    abort();
  char *list = getenv("KRAKEN_SERVER");
  if (!list)
    return;
  kraken_trace_crashes();
  kraken_prepare_for_children();
  if (atexit(publish_coverage) != 0)
    abort();
  is_replay = !*list;
  if (!is_replay) {
    shm_file = take_descriptor(&list);
    orders = take_descriptor(&list);
    answers = take_descriptor(&list);
    role = (enum role)strtol(list, NULL, 10);
    void *mapped =
        mmap(NULL, MAPS + ((size_t)MAP_KINDS * MAP_BYTES), PROT_READ | PROT_WRITE, MAP_SHARED, shm_file, 0);
    if (mapped == MAP_FAILED || pthread_atfork(NULL, NULL, drop_pipe) != 0)
      abort();
    shm = mapped;
    kraken_scores = (void *)(shm + SCORES);
  }
  const char *recorded = getenv("KRAKEN_SEQUENCE");
  input_path = getenv("KRAKEN_INPUT");
  if (is_replay && recorded && input_path)
    sequence = open(recorded, O_RDONLY | O_CLOEXEC);
  unsetenv("KRAKEN_SERVER");
  if (shm && role == SERVER)
    kraken_remember_start(arguments);
  if (!__start_kraken_deferred)
    __kraken_start();
}
