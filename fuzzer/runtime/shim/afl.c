// AFL++'s macros other than those that drive the fork server. compiler-wrapper/src/afl.rs defines them.
#define _GNU_SOURCE
#include "shim.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum kraken_request {
  COVERAGE_ON,
  COVERAGE_OFF,
  COVERAGE_DISCARD,
  COVERAGE_SKIP,
  LEAK_CHECK,
  LSAN_ON,
  LSAN_OFF
};
// The first is the limit on the length of any input.
enum { MAX_BUFFERED = 64 << 20, SAVED_BYTES = 16 << 20 };

// `__AFL_COVERAGE_START_OFF` puts a byte in this section.
extern const char __start_kraken_starts_off[] __attribute__((weak, visibility("hidden")));

#define WEAK __attribute__((weak, visibility("default")))
WEAK int __lsan_do_recoverable_leak_check(void);
WEAK void __lsan_disable(void);
WEAK void __lsan_enable(void);

// Counters cannot be switched off, so they are saved when coverage goes off, and restored when it comes on
// again.
static bool is_off;
static struct {
  uint8_t *bytes;
  // The number of ranges that are saved. The others are restored to zeros.
  size_t ranges;
} saved[KRAKEN_MARKS + 1];

static void save_coverage(enum kraken_range_kind kind) {
  if (!saved[kind].bytes)
    saved[kind].bytes = mmap(NULL, SAVED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (saved[kind].bytes == MAP_FAILED)
    abort();
  size_t count = 0;
  size_t i = 0;
  const struct kraken_range *ranges = kraken_ranges(kind, &count);
  for (size_t at = 0; i < count && at + ranges[i].len <= SAVED_BYTES; at += ranges[i++].len)
    memcpy(saved[kind].bytes + at, ranges[i].start, ranges[i].len);
  saved[kind].ranges = i;
}

static void restore_coverage(enum kraken_range_kind kind) {
  size_t count = 0;
  const struct kraken_range *ranges = kraken_ranges(kind, &count);
  for (size_t i = 0, at = 0; i < count; at += ranges[i++].len) {
    if (i < saved[kind].ranges)
      memcpy(ranges[i].start, saved[kind].bytes + at, ranges[i].len);
    else
      memset(ranges[i].start, 0, ranges[i].len);
  }
}

static void discard_coverage(void) {
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_MARKS; kind++) {
    saved[kind].ranges = 0;
    restore_coverage(kind);
  }
}

static void switch_coverage(bool off) {
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_MARKS && off != is_off; kind++)
    (off ? save_coverage : restore_coverage)(kind);
  is_off = off;
}

void kraken_begin_coverage(void) {
  discard_coverage();
  kraken_begin_stack_depth();
  is_off = __start_kraken_starts_off;
}

void kraken_end_coverage(void) { switch_coverage(false); }

static void check_for_leaks(void) {
  // A program's exit status is no failure, so a leak must end it by a signal, and without a second report.
  if (__lsan_do_recoverable_leak_check && __lsan_do_recoverable_leak_check()) {
    (void)signal(SIGABRT, SIG_DFL);
    (void)raise(SIGABRT);
  }
}

KRAKEN_EXPORT void __kraken_request(int request) {
  if (request == LEAK_CHECK)
    check_for_leaks();
  if (request == LSAN_ON && __lsan_enable)
    __lsan_enable();
  if (request == LSAN_OFF && __lsan_disable)
    __lsan_disable();
  if (request > COVERAGE_SKIP || !kraken_is_runner())
    return;
  if (request == COVERAGE_DISCARD || request == COVERAGE_SKIP)
    discard_coverage();
  if (request != COVERAGE_DISCARD)
    switch_coverage(request != COVERAGE_ON);
  if (request == COVERAGE_SKIP && !kraken_is_persistent())
    exit(0);
}

// `__AFL_FUZZ_TESTCASE_BUF` and `__AFL_FUZZ_TESTCASE_LEN`, which reads standard input into it.
KRAKEN_EXPORT unsigned char *__kraken_input(void) {
  static unsigned char *buffer;
  if (!buffer)
    buffer =
        mmap(NULL, MAX_BUFFERED, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (buffer == MAP_FAILED)
    abort();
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
