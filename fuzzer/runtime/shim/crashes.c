// Stack traces for targets that have no sanitizer's runtime, in the form that a sanitizer gives them.
#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_FRAMES = 64, OWN_FRAMES = 2, STACK_BYTES = 128 << 10 };

struct frame {
  uintptr_t address;
  uintptr_t base;
  const char *module;
};

static int find_module(struct dl_phdr_info *module, size_t size, void *wanted) {
  struct frame *frame = wanted;
  (void)size;
  for (int i = 0; i < module->dlpi_phnum; i++) {
    const ElfW(Phdr) *part = &module->dlpi_phdr[i];
    if (part->p_type == PT_LOAD && frame->address - module->dlpi_addr - part->p_vaddr < part->p_memsz) {
      frame->base = module->dlpi_addr;
      frame->module = *module->dlpi_name ? module->dlpi_name : program_invocation_name;
      return 1;
    }
  }
  return 0;
}

static void print(int descriptor, const char *text, int len) {
  // With no place to report to, there is nothing more to do.
  if (len > 0 && write(descriptor, text, (size_t)len) < 0)
    return;
}

__attribute__((noinline)) void kraken_print_stack(int descriptor) {
  static void *addresses[MAX_FRAMES];
  static char line[1024];
  const int count = backtrace(addresses, MAX_FRAMES);
  for (int i = OWN_FRAMES; i < count; i++) {
    // One less than a return address is within the call.
    struct frame frame = {(uintptr_t)addresses[i] - 1, 0, "unknown"};
    dl_iterate_phdr(find_module, &frame);
    print(descriptor, line,
          snprintf(line, sizeof line, "    #%d 0x%zx (%.900s+0x%zx)\n", i - OWN_FRAMES, (size_t)frame.address,
                   frame.module, (size_t)(frame.address - frame.base)));
  }
}

static volatile sig_atomic_t fatal_signal;

static void die(int unused) {
  (void)unused;
  (void)signal(fatal_signal, SIG_DFL);
  (void)raise(fatal_signal);
}

static void on_crash(int number) {
  static const char opening[] = "\nERROR: Kraken: deadly signal\n";
  fatal_signal = number;
  // The unwinder is loaded on first use, which hangs if the crash was inside `malloc`.
  (void)signal(SIGALRM, die);
  ualarm(200000, 0);
  print(STDERR_FILENO, opening, sizeof opening - 1);
  kraken_print_stack(STDERR_FILENO); // NOLINT(bugprone-signal-handler): see above
  die(number);
}

void kraken_trace_crashes(void) {
  // These are static so that MemorySanitizer takes them as initialised.
  static const int signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP};
  static const struct sigaction ours = {.sa_handler = on_crash,
                                        .sa_flags = SA_ONSTACK | SA_NODEFER | SA_RESETHAND};
  static char room[STACK_BYTES];
  static const stack_t spare = {.ss_sp = room, .ss_size = sizeof room};
  static struct sigaction action;
  static stack_t stack;
  if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE)
    sigaltstack(&spare, NULL);
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL)
      sigaction(signals[i], &ours, NULL);
}
