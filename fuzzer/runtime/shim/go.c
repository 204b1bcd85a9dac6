// Waits for Go's runtime, and prints the stacks of Go code, which the C library's unwinder cannot follow.
#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

// Cgo calls an exported function through these two. They are null in a program without Go code.
__attribute__((weak, visibility("default"))) uintptr_t _cgo_wait_runtime_init_done(void);
__attribute__((weak, visibility("default"))) void crosscall2(void (*function)(void), void *frame,
                                                             int frame_len, uintptr_t context);

// It is one instruction, and so also a valid Go function.
static void do_nothing(void) {}

// Go starts in a thread of its own, which registers the counters and then initialises the packages. A call
// into Go waits for both.
void kraken_await_go(void) {
  if (_cgo_wait_runtime_init_done && crosscall2)
    crosscall2(do_nothing, NULL, 0, _cgo_wait_runtime_init_done());
}

// Copies memory that may not be mapped.
static bool peek(uintptr_t address, void *copy, size_t len) {
  const struct iovec to = {copy, len};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): registers hold addresses as numbers.
  const struct iovec from = {(void *)address, len};
  return syscall(SYS_process_vm_readv, getpid(), &to, 1UL, &from, 1UL, 0UL) == (long)len;
}

// The function whose call Go's handler puts in the place of a preempted instruction, once it has done so.
static volatile uintptr_t preempting_function;

#ifdef __x86_64__
#define PROGRAM_COUNTER(registers) ((uintptr_t)(registers)->gregs[REG_RIP])
#define FRAME_POINTER(registers) ((uintptr_t)(registers)->gregs[REG_RBP])

// The return address of the running function if the frame pointer is not its own, or else 0. It follows a
// call of a place shortly before the program counter. It is at the top of the stack, or in a prologue near
// that.
static uintptr_t frameless_return_address(const mcontext_t *registers) {
  enum { CALL = 0xe8, LONGEST_FUNCTION = 1 << 14, LONGEST_PROLOGUE = 32, SEARCHED_BYTES = 256 };
  struct __attribute__((packed)) {
    uint8_t opcode;
    int32_t distance;
  } call;
  const uintptr_t top = registers->gregs[REG_RSP];
  uintptr_t address = 0;
  if (PROGRAM_COUNTER(registers) == preempting_function && peek(top, &address, sizeof address))
    return address + 1;
  for (uintptr_t at = top; at < top + SEARCHED_BYTES && at != FRAME_POINTER(registers); at += sizeof address)
    if (peek(at, &address, sizeof address) && peek(address - sizeof call, &call, sizeof call) &&
        call.opcode == CALL &&
        PROGRAM_COUNTER(registers) - (address + call.distance) <
            (at == top ? LONGEST_FUNCTION : LONGEST_PROLOGUE))
      return address;
  return 0;
}
#else
#define PROGRAM_COUNTER(registers) ((registers)->pc)
#define FRAME_POINTER(registers) ((registers)->regs[29])

static uintptr_t frameless_return_address(const mcontext_t *registers) { return 0; }
#endif

// Follows the frame pointers, which Go always keeps, up to where C has called it. Returns false if they end
// before that, since the thread is then in Go's scheduler and on no goroutine's stack.
static bool print_frames(const mcontext_t *registers) {
  enum { MAX_FRAMES = 128, CROSSCALL_LEN = 256 };
  struct {
    uintptr_t outer;
    uintptr_t return_address;
  } frame = {FRAME_POINTER(registers), 0};
  int count = 0;
  kraken_print_frame(kraken_report_descriptor(), count++, PROGRAM_COUNTER(registers));
  // One less than a return address is within the call.
  const uintptr_t caller = frameless_return_address(registers);
  if (caller)
    kraken_print_frame(kraken_report_descriptor(), count++, caller - 1);
  while (count < MAX_FRAMES) {
    if (!peek(frame.outer, &frame, sizeof frame))
      return false;
    if (frame.return_address - (uintptr_t)crosscall2 < CROSSCALL_LEN)
      break;
    kraken_print_frame(kraken_report_descriptor(), count++, frame.return_address - 1);
  }
  return true;
}

// Go's own handler, which is the same for every signal, and the action that SIGABRT had before ours.
static struct sigaction gos_action, abort_action;
// The harness of a fuzz test keeps this up to date, since each input has a goroutine of its own.
volatile pid_t kraken_harness_thread;

// The kernel gives a signal from outside to any thread. This sends it on if it has reached another than the
// harness's, and says whether it has.
static bool pass_on(siginfo_t *details) {
  if (details->si_pid == getpid() || gettid() == kraken_harness_thread)
    return false;
  details->si_code = SI_QUEUE;
  return syscall(SYS_rt_tgsigqueueinfo, getpid(), kraken_harness_thread, details->si_signo, details) == 0;
}

// Go sends itself SIGURG too, to preempt a goroutine.
static void on_sample(int number, siginfo_t *details, void *context) {
  const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
  if (details->si_pid == getpid()) {
    const uintptr_t interrupted = PROGRAM_COUNTER(registers);
    gos_action.sa_sigaction(number, details, context);
    if (PROGRAM_COUNTER(registers) != interrupted)
      preempting_function = PROGRAM_COUNTER(registers);
    return;
  }
  // Go's threads say nothing of which goroutine waits for which.
  if (KRAKEN_SAMPLED(details) || pass_on(details))
    return;
  const int saved = errno;
  kraken_report(KRAKEN_SAMPLE);
  print_frames(registers);
  errno = saved;
}

static void on_abort(int number, siginfo_t *details, void *context) {
  const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
  if (pass_on(details))
    return;
  (void)signal(number, SIG_DFL);
  if (details->si_pid != getpid()) {
    // From outside, the signal ends a hang.
    kraken_report(KRAKEN_DEADLY_SIGNAL);
    if (!print_frames(registers)) {
      kraken_report("\nKraken: the following SIGBUS only makes Go list its goroutines\n");
      gos_action.sa_sigaction(SIGBUS, details, context);
    }
  } else if (*kraken_module_at(PROGRAM_COUNTER(registers)).path && abort_action.sa_flags & SA_SIGINFO) {
    // The C library has raised it. Go does so without that library, and has printed its own traceback.
    abort_action.sa_sigaction(number, details, context);
  }
  (void)raise(number);
}

void kraken_trace_go(void) {
  if (!crosscall2 || sigaction(SIGURG, NULL, &gos_action) != 0 || !(gos_action.sa_flags & SA_SIGINFO))
    return;
  kraken_harness_thread = gettid();
  struct sigaction ours = gos_action;
  ours.sa_sigaction = on_sample;
  sigaction(SIGURG, &ours, NULL);
  ours.sa_sigaction = on_abort;
  sigaction(SIGABRT, &ours, &abort_action);
}
