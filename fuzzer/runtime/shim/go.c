// Waits for Go's runtime, and prints the stacks of Go code, which the C library's unwinder cannot follow.
#define _GNU_SOURCE
#include "shim.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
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
  return syscall(SYS_process_vm_readv, getpid(), &to, 1, &from, 1, 0) == (long)len;
}

#ifdef __x86_64__
#define PROGRAM_COUNTER(registers) ((uintptr_t)(registers)->gregs[REG_RIP])
#define FRAME_POINTER(registers) ((uintptr_t)(registers)->gregs[REG_RBP])

// The return address of the running function if that has no frame now, or else 0. It is then at the top of
// the stack, and follows a call of a place shortly before the program counter.
static uintptr_t frameless_return_address(const mcontext_t *registers) {
  enum { CALL = 0xe8, LONGEST_FUNCTION = 1 << 14 };
  struct __attribute__((packed)) {
    uint8_t opcode;
    int32_t distance;
  } call;
  uintptr_t address = 0;
  const bool follows_call = peek(registers->gregs[REG_RSP], &address, sizeof address) &&
                            peek(address - sizeof call, &call, sizeof call) && call.opcode == CALL;
  return follows_call && PROGRAM_COUNTER(registers) - (address + call.distance) < LONGEST_FUNCTION ? address
                                                                                                   : 0;
}
#else
#define PROGRAM_COUNTER(registers) ((registers)->pc)
#define FRAME_POINTER(registers) ((registers)->regs[29])

static uintptr_t frameless_return_address(const mcontext_t *registers) { return 0; }
#endif

static void print(const char *text) { syscall(SYS_write, STDERR_FILENO, text, strlen(text)); }

// Follows the frame pointers, which Go always keeps, up to where C has called it. One less than a return
// address is within the call.
static void print_frames(const mcontext_t *registers) {
  enum { MAX_FRAMES = 128, CROSSCALL_LEN = 256 };
  struct {
    uintptr_t outer;
    uintptr_t return_address;
  } frame = {FRAME_POINTER(registers), 0};
  int count = 0;
  kraken_print_frame(STDERR_FILENO, count++, PROGRAM_COUNTER(registers));
  const uintptr_t caller = frameless_return_address(registers);
  if (caller)
    kraken_print_frame(STDERR_FILENO, count++, caller - 1);
  while (count < MAX_FRAMES && peek(frame.outer, &frame, sizeof frame) &&
         frame.return_address - (uintptr_t)crosscall2 >= CROSSCALL_LEN)
    kraken_print_frame(STDERR_FILENO, count++, frame.return_address - 1);
}

// Go's own handler, which is the same for every signal, and the action that SIGABRT had before ours.
static struct sigaction gos_action, abort_action;
static volatile bool is_sampled;

// Go sends itself SIGURG too, to preempt a goroutine.
static void on_sample(int number, siginfo_t *details, void *context) {
  if (details->si_pid == getpid()) {
    gos_action.sa_sigaction(number, details, context);
    return;
  }
  const int saved = errno;
  is_sampled = true;
  print(KRAKEN_SAMPLE);
  print_frames(&((ucontext_t *)context)->uc_mcontext);
  errno = saved;
}

static void on_abort(int number, siginfo_t *details, void *context) {
  const mcontext_t *registers = &((ucontext_t *)context)->uc_mcontext;
  (void)signal(number, SIG_DFL);
  if (details->si_pid != getpid()) {
    // This ends a hang. Only a sleeping process is not sampled, and its goroutines are on no thread's stack.
    print(KRAKEN_DEADLY_SIGNAL);
    print_frames(registers);
    if (!is_sampled) {
      print("\nKraken: the following SIGBUS only makes Go list its goroutines\n");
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
  struct sigaction ours = gos_action;
  ours.sa_sigaction = on_sample;
  sigaction(SIGURG, &ours, NULL);
  ours.sa_sigaction = on_abort;
  sigaction(SIGABRT, &ours, &abort_action);
}
