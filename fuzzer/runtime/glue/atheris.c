// Fits Atheris, which runs a Python function as a libFuzzer harness, to an engine that forks its workers.
#define _GNU_SOURCE
#include "atheris.h"

#include "../shim/shim.h"

#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/time.h>

// These are null outside an interpreter.
#define WEAK __attribute__((weak, visibility("default")))
WEAK int Py_IsInitialized(void);
WEAK int PyRun_SimpleString(const char *code);
WEAK void *PySys_GetObject(const char *name);
WEAK int PyBytes_AsStringAndSize(void *bytes, char **start, ptrdiff_t *len);
WEAK void *PyImport_GetModuleDict(void);
WEAK void *PyDict_GetItemString(void *dictionary, const char *key);
WEAK void __sanitizer_set_death_callback(void (*callback)(void));

static const char prepare[] = {
#embed "prepare_atheris.py" // NOLINT(clang-diagnostic-c23-extensions): clang 19 has it.
    , 0};

static harness_function atheris;
static jmp_buf before_first_call;
static struct kraken_range counters;

static size_t on_comparison(uintptr_t caller, const void *first, const void *second, size_t limit) {
  // Atheris compares two strings only if their lengths are equal, which in compiled code would be an edge.
  // For the caller it gives the number of a counter that it has reserved for this comparison and never
  // raises.
  if (caller < counters.len)
    counters.start[caller] = 1;
  // It offers a text that matches a regular expression as both operands.
  return first == second ? 0 : limit;
}

static void end_first_call(uint8_t *start, uint8_t *stop) {
  // The last counter is the one that prepare_atheris.py has reserved.
  if (stop - start > 1)
    kraken_add_range(KRAKEN_COUNTERS, start, stop);
  counters = (struct kraken_range){start, stop - start};
  kraken_on_comparison = on_comparison;
  longjmp(before_first_call, 1);
}

// In its first call, Atheris starts a timer and registers its counters. Only then does it enter the script,
// and it has nothing to clean up before that. So the call is left at that point.
static void register_counters(void) {
  static struct sigaction alarm_action;
  sigaction(SIGALRM, NULL, &alarm_action);
  kraken_on_counters = end_first_call;
  if (setjmp(before_first_call) == 0)
    atheris((const uint8_t *)"", 0);
  kraken_on_counters = NULL;
  // Kraken keeps the time. That timer would take a parked worker for one that hangs.
  static const struct itimerval never;
  setitimer(ITIMER_REAL, &never, NULL);
  sigaction(SIGALRM, &alarm_action, NULL);
}

static void exit_unless(const bool *has_returned) {
  if (*has_returned)
    return;
  kraken_has_printed_traceback = true;
  exit(1);
}

// Atheris prints an uncaught exception, and then throws a C++ one to end the interpreter. That one must not
// unwind the engine's frames.
static int run_script(const uint8_t *data, size_t size) {
  __attribute__((cleanup(exit_unless))) bool has_returned = false;
  const int result = atheris(data, size);
  has_returned = true; // NOLINT(clang-analyzer-deadcode.DeadStores): the cleanup reads it.
  return result;
}

harness_function kraken_adapt_atheris(harness_function harness) {
  if (!Py_IsInitialized || !Py_IsInitialized() || !PyDict_GetItemString(PyImport_GetModuleDict(), "atheris"))
    return harness;
  atheris = harness;
  char *tokens = NULL;
  ptrdiff_t len = 0;
  if (PyRun_SimpleString(prepare) != 0 ||
      PyBytes_AsStringAndSize(PySys_GetObject("kraken_tokens"), &tokens, &len) != 0)
    exit(1);
  kraken_add_range(KRAKEN_TOKENS, (uint8_t *)tokens, (uint8_t *)tokens + len);
  register_counters();
  kraken_interpreter_signal = SIGRTMAX;
  if (__sanitizer_set_death_callback)
    __sanitizer_set_death_callback(kraken_print_interpreter_stack);
  return run_script;
}
