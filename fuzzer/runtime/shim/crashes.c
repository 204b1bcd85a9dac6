// Stack traces for targets that have no sanitizer's runtime, in the form that a sanitizer gives them.
#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

enum { MAX_FRAMES = 128, OWN_FRAMES = 2, STACK_BYTES = 128 << 10 };

static void print(int descriptor, const char *text, int len) {
  // With no place to report to, there is nothing more to do.
  if (len > 0 && write(descriptor, text, (size_t)len) < 0)
    return;
}

void kraken_print_frame(int descriptor, int number, uintptr_t address) {
  static char line[1024];
  const struct kraken_module module = kraken_module_at(address);
  print(descriptor, line,
        snprintf(line, sizeof line, "    #%d 0x%zx (%.900s+0x%zx)\n", number, (size_t)address,
                 *module.path ? module.path : program_invocation_name, (size_t)(address - module.base)));
}

// In a signal's handler, the frame after the handler's own and the kernel's is no return address.
__attribute__((noinline)) static void print_frames(int descriptor, bool in_handler) {
  static void *addresses[MAX_FRAMES];
  const int count = backtrace(addresses, MAX_FRAMES);
  // One less than a return address is within the call.
  for (int i = OWN_FRAMES; i < count; i++)
    kraken_print_frame(descriptor, i - OWN_FRAMES,
                       (uintptr_t)addresses[i] - !(in_handler && i == OWN_FRAMES + 1));
}

int kraken_interpreter_signal;
bool kraken_has_printed_traceback;

void kraken_print_interpreter_stack(void) {
  if (kraken_interpreter_signal)
    (void)raise(kraken_interpreter_signal);
}

__attribute__((disable_tail_calls)) void kraken_print_stack(int descriptor) {
  print_frames(descriptor, false);
}

// Any sanitizer has the first, and one that replaces `malloc` has the second.
__attribute__((weak, visibility("default"))) void __sanitizer_print_stack_trace(void);
__attribute__((weak, visibility("default"))) size_t __sanitizer_get_allocated_size(const void *block);

// ThreadSanitizer takes its own handler for the target's if that calls it, and ends without a report.
__attribute__((weak, visibility("default"))) void __tsan_init(void);

// The handler of UBSan's runtime, which clang links into a harness that has no other sanitizer. It calls
// `malloc`, and so would turn a crash in there into a hang.
static void (*ubsans_handler)(int, siginfo_t *, void *);

// The action that any other sanitizer has for SIGSEGV.
static struct sigaction sanitizers_action;

__attribute__((constructor(101))) static void find_sanitizers_handler(void) {
  static struct sigaction action;
  if (!__sanitizer_print_stack_trace || __tsan_init || sigaction(SIGSEGV, NULL, &action) != 0 ||
      !(action.sa_flags & SA_SIGINFO))
    return;
  if (__sanitizer_get_allocated_size)
    sanitizers_action = action;
  else
    ubsans_handler = action.sa_sigaction;
}

// NOLINTBEGIN(bugprone-signal-handler): an alarm ends each call that may hang.
static void set_alarm(void (*handler)(int), useconds_t time) {
  static sigset_t alarms;
  sigaddset(&alarms, SIGALRM);
  sigprocmask(SIG_UNBLOCK, &alarms, NULL);
  (void)signal(SIGALRM, handler);
  ualarm(time, 0);
}

// The thread that is trying `malloc`, and its way back.
static volatile pid_t prober;
static sigjmp_buf before_probe;

static void end_probe(int unused) {
  (void)unused;
  if (prober == gettid())
    siglongjmp(before_probe, 1);
  tgkill(getpid(), prober, SIGALRM);
}

static bool is_heap_usable(void) {
  enum { UNCACHED_BYTES = 4096 };
  static void *volatile block;
  if (sigsetjmp(before_probe, 1) != 0)
    return false;
  prober = gettid();
  set_alarm(end_probe, 50000);
  block = malloc(UNCACHED_BYTES);
  free(block);
  ualarm(0, 0);
  prober = 0;
  return true;
}

static volatile sig_atomic_t fatal_signal;

static void die(int unused) {
  (void)unused;
  (void)signal(fatal_signal, SIG_DFL);
  (void)raise(fatal_signal);
}

// A fault near the stack pointer means that the stack has run out. A large frame is touched up to that far
// above it.
static bool is_stack_overflow(int number, const siginfo_t *details, const ucontext_t *context) {
  enum { BELOW = 512, ABOVE = 64 << 10 };
#ifdef __x86_64__
  const uintptr_t top = (uintptr_t)context->uc_mcontext.gregs[REG_RSP];
#else
  const uintptr_t top = context->uc_mcontext.sp;
#endif
  return number == SIGSEGV && details->si_code > 0 && (uintptr_t)details->si_addr - (top - BELOW) < ABOVE;
}

// No unwinder can start where a call through a wild pointer has led. So the fault is put back into the call.
static void return_from_wild_call(int number, const siginfo_t *details, ucontext_t *context) {
#ifdef __x86_64__
  greg_t *registers = context->uc_mcontext.gregs;
  if (number != SIGSEGV || details->si_code <= 0 || (greg_t)details->si_addr != registers[REG_RIP])
    return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): registers hold addresses as numbers.
  const greg_t caller = *(const greg_t *)registers[REG_RSP];
  if (strcmp(kraken_module_at((uintptr_t)caller).path, "unknown") != 0) {
    kraken_report(KRAKEN_WILD_CALL);
    registers[REG_RIP] = caller - 1;
    registers[REG_RSP] += sizeof caller;
  }
#endif
}

static void before_sanitizer(int number, siginfo_t *details, void *context) {
  return_from_wild_call(number, details, context);
  sanitizers_action.sa_sigaction(number, details, context);
}

static void on_crash(int number, siginfo_t *details, void *context) {
  if (fatal_signal)
    die(number);
  return_from_wild_call(number, details, context);
  if (prober == gettid())
    end_probe(number);
  kraken_fail_child(number);
  if (ubsans_handler && is_heap_usable())
    ubsans_handler(number, details, context);
  fatal_signal = number;
  // The unwinder is loaded on first use, which hangs if the crash was inside `malloc`.
  set_alarm(die, 200000);
  kraken_report(KRAKEN_DEADLY_SIGNAL);
  print_frames(kraken_report_descriptor(), true);
  if (is_stack_overflow(number, details, context))
    kraken_report("SUMMARY: Kraken: stack-overflow\n");
  kraken_print_interpreter_stack();
  die(number);
}

// Several samples of a hang show which function holds the loop.
static void on_sample(int number, siginfo_t *details, void *context) {
  (void)number;
  (void)context;
  const int saved = errno;
  if (!fatal_signal) {
    kraken_report(KRAKEN_SAMPLED(details) ? KRAKEN_SAMPLE KRAKEN_OTHER_THREAD : KRAKEN_SAMPLE);
    print_frames(kraken_report_descriptor(), true);
    kraken_print_interpreter_stack();
  }
  // The process is about to be ended, and must still hang then.
  if (KRAKEN_SAMPLED(details) == KRAKEN_SLEEPING_THREAD)
    sleep(1);
  errno = saved;
}
// NOLINTEND(bugprone-signal-handler)

void kraken_trace_crashes(void) {
  // These are static so that MemorySanitizer takes them as initialised.
  static const int signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE, SIGTRAP};
  static const struct sigaction ours = {.sa_sigaction = on_crash,
                                        .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  static char room[STACK_BYTES];
  static const stack_t spare = {.ss_sp = room, .ss_size = sizeof room};
  static struct sigaction action;
  static stack_t stack;
  static void *frame;
  if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE)
    sigaltstack(&spare, NULL);
  // A program with that runtime is linked to the unwinder, so loading it costs little.
  if (ubsans_handler)
    backtrace(&frame, 1);
  for (size_t i = 0; i < sizeof signals / sizeof *signals; i++)
    if (sigaction(signals[i], NULL, &action) == 0 &&
        (action.sa_handler == SIG_DFL || action.sa_sigaction == ubsans_handler))
      sigaction(signals[i], &ours, NULL);
  if (sanitizers_action.sa_sigaction && sigaction(SIGSEGV, NULL, &action) == 0 &&
      action.sa_sigaction == sanitizers_action.sa_sigaction) {
    action.sa_sigaction = before_sanitizer;
    sigaction(SIGSEGV, &action, NULL);
  }
  if (kraken_trace_exceptions)
    kraken_trace_exceptions();
  static const struct sigaction sampler = {.sa_sigaction = on_sample, .sa_flags = SA_SIGINFO | SA_RESTART};
  if (sigaction(SIGURG, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
    sigaction(SIGURG, &sampler, NULL);
}
