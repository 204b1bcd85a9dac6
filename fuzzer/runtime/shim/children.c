// Counts the coverage and the failures of the children that a target forks as those of its input.
#define _GNU_SOURCE
#include "shim.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MAP_BYTES = 16 << 20 };

// It is mapped at the first fork, so a target that has no children pays nothing.
static struct {
  volatile int fatal_signal;
  volatile bool has_coverage;
  uint8_t maps[KRAKEN_MARKS + 1][MAP_BYTES];
} *shared;
static bool is_watching, is_child, has_ended;

__attribute__((weak, visibility("default"))) void __sanitizer_set_death_callback(void (*callback)(void));

// Raises each counter and mark of one side to that of the other. The parent also empties the shared side.
static void merge_coverage(void) {
  for (enum kraken_range_kind kind = KRAKEN_COUNTERS; kind <= KRAKEN_MARKS; kind++) {
    size_t count = 0;
    const struct kraken_range *ranges = kraken_ranges(kind, &count);
    for (size_t i = 0, at = 0; i < count && at + ranges[i].len <= MAP_BYTES; at += ranges[i++].len) {
      uint8_t *theirs = shared->maps[kind] + at;
      uint8_t *to = is_child ? theirs : ranges[i].start;
      const uint8_t *from = is_child ? ranges[i].start : theirs;
      for (size_t j = 0; j < ranges[i].len; j++) {
        if (from[j] > to[j])
          to[j] = from[j];
        if (!is_child && theirs[j] != 0)
          theirs[j] = 0;
      }
    }
  }
}

void kraken_end_child(void) {
  if (is_child && !has_ended) {
    // A sanitizer's search for leaks comes later, and would blame the child for its parent's memory.
    has_ended = true;
    merge_coverage();
    shared->has_coverage = true;
  }
}

void kraken_fail_child(int signal) {
  if (is_child && !has_ended && shared->fatal_signal == 0)
    shared->fatal_signal = signal;
}

static void on_report(void) { kraken_fail_child(SIGABRT); }

static void before_fork(void) {
  if (is_watching && !shared) {
    void *mapped =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    shared = mapped == MAP_FAILED ? NULL : mapped;
  }
}

static void in_child(void) {
  is_child = shared != NULL;
  if (is_child && __sanitizer_set_death_callback)
    __sanitizer_set_death_callback(on_report);
}

void kraken_prepare_for_children(void) {
  static bool is_prepared;
  if (!is_prepared && (pthread_atfork(before_fork, NULL, in_child) != 0 || atexit(kraken_end_child) != 0))
    abort();
  is_prepared = true;
}

void kraken_watch_children(void) { is_watching = true; }

void kraken_collect_children(void) {
  if (!shared || is_child)
    return;
  // The child has printed the report, and no handler must add another.
  const int fatal_signal = shared->fatal_signal;
  if (fatal_signal != 0) {
    static sigset_t fatal;
    sigaddset(&fatal, fatal_signal);
    pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
    (void)signal(fatal_signal, SIG_DFL);
    (void)raise(fatal_signal);
  }
  if (shared->has_coverage) {
    shared->has_coverage = false;
    merge_coverage();
  }
}
