// Takes the program's system calls, by the kernel's syscall user dispatch, and starts it over when it exits.
#define _GNU_SOURCE
#include "../shim.h"
#include "rewind.h"

#ifdef __x86_64__
#include <linux/audit.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>

// NOLINTBEGIN(performance-no-int-to-ptr): registers hold addresses as numbers.
enum {
  // These are `PR_SET_SYSCALL_USER_DISPATCH` and its values, from Linux 5.11, and the kernel's `SA_RESTORER`.
  SET_DISPATCH = 59,
  DISPATCH_ON = 1,
  HAS_RESTORER = 0x4000000,
  SYSCALL_LEN = 2,
  STACK_BYTES = 256 << 10,
  // Each call costs a signal. For an input that makes more, a fork is cheaper.
  MAX_CALLS = 2000,
};

// The kernel lets the calls between these two labels through. The restorer tells an unwinder where a signal's
// frame has the program's registers, so that a hang in a call has a whole stack.
__asm__(".text\n"
        ".hidden kraken_syscall, kraken_restorer, kraken_exempt_end\n"
        ".globl kraken_syscall, kraken_restorer, kraken_exempt_end\n"
        "kraken_syscall: .cfi_startproc\n"
        "  mov %rdi, %rax; mov %rsi, %rdi; mov %rdx, %rsi; mov %rcx, %rdx\n"
        "  mov %r8, %r10; mov %r9, %r8; mov 8(%rsp), %r9\n"
        "  syscall; ret\n"
        "  .cfi_endproc\n"
        "  .cfi_startproc simple; .cfi_signal_frame; .cfi_def_cfa %rsp, 0\n"
        "  .cfi_offset %r12, 72; .cfi_offset %r13, 80; .cfi_offset %r14, 88; .cfi_offset %r15, 96\n"
        "  .cfi_offset %rbp, 120; .cfi_offset %rbx, 128; .cfi_offset %rsp, 160; .cfi_offset %rip, 168\n"
        "  nop\n"
        "kraken_restorer: movq $15, %rax; syscall; ud2\n"
        "  .cfi_endproc\n"
        "kraken_exempt_end:");
__attribute__((visibility("hidden"))) void kraken_restorer(void);
__attribute__((visibility("hidden"))) extern const char kraken_exempt_end[];

static struct {
  // The kernel sends calls here for as long as this is set.
  volatile bool is_dispatching;
  bool has_stopped;
  const struct kraken_rewinder *rewinder;
  unsigned calls;
  int status;
  uint64_t blocked;
  uint32_t sse_modes;
  uint16_t x87_modes;
  struct kraken_action first_action;
  void *start[5];
  __attribute__((aligned(16))) char stack[STACK_BYTES];
} *state;

// Whether a call leaves nothing in the process. What it does to a file would outlast a forked process too.
static bool is_harmless(long number, const long arguments[6]) {
  switch (number) {
    // clang-format off
  case SYS_read: case SYS_readv: case SYS_pread64: case SYS_preadv: case SYS_lseek: case SYS_getdents64:
  case SYS_write: case SYS_writev: case SYS_pwrite64: case SYS_pwritev: case SYS_sendfile:
  case SYS_copy_file_range: case SYS_ftruncate: case SYS_fallocate: case SYS_fsync: case SYS_fdatasync:
  case SYS_fadvise64: case SYS_flock: case SYS_poll: case SYS_select: case SYS_pselect6: case SYS_msync:
  case SYS_stat: case SYS_lstat: case SYS_fstat: case SYS_newfstatat: case SYS_statx: case SYS_statfs:
  case SYS_fstatfs: case SYS_access: case SYS_faccessat: case SYS_faccessat2: case SYS_readlink:
  case SYS_readlinkat: case SYS_getcwd: case SYS_unlink: case SYS_unlinkat: case SYS_rename: case SYS_renameat:
  case SYS_renameat2: case SYS_mkdir: case SYS_mkdirat: case SYS_rmdir: case SYS_link: case SYS_linkat:
  case SYS_symlink: case SYS_symlinkat: case SYS_chmod: case SYS_fchmod: case SYS_fchmodat: case SYS_chown:
  case SYS_fchown: case SYS_lchown: case SYS_fchownat: case SYS_utimensat: case SYS_truncate:
  case SYS_getpid: case SYS_getppid: case SYS_gettid: case SYS_getuid: case SYS_geteuid: case SYS_getgid:
  case SYS_getegid: case SYS_getgroups: case SYS_getpgrp: case SYS_uname: case SYS_sysinfo: case SYS_getrandom:
  case SYS_getrlimit: case SYS_sched_getaffinity: case SYS_sched_yield: case SYS_getcpu: case SYS_time:
  case SYS_gettimeofday: case SYS_clock_gettime: case SYS_clock_getres: case SYS_nanosleep:
  case SYS_clock_nanosleep: case SYS_getrusage: case SYS_times: case SYS_getxattr: case SYS_lgetxattr:
  case SYS_fgetxattr: case SYS_getpriority: case SYS_connect: case SYS_sendto: case SYS_recvfrom:
    // clang-format on
    return true;
  case SYS_ioctl:
    return (unsigned)arguments[1] == TCGETS || (unsigned)arguments[1] == TIOCGWINSZ ||
           (unsigned)arguments[1] == FIONREAD;
  case SYS_prlimit64:
    return arguments[2] == 0;
  case SYS_prctl:
    return arguments[0] == PR_GET_DUMPABLE || arguments[0] == PR_GET_NAME;
  case SYS_futex:
    return (arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAKE;
  default:
    return false;
  }
}

void kraken_stop_rewinding(uint32_t obstacle) {
  if (!state || state->has_stopped)
    return;
  state->has_stopped = true;
  state->is_dispatching = false;
  *state->rewinder->obstacle = obstacle;
  KRAKEN_CALL(SYS_prctl, SET_DISPATCH);
  KRAKEN_CALL(SYS_rt_sigaction, SIGSYS, &state->first_action, NULL, sizeof(uint64_t));
  kraken_end_mappings();
}

// This runs on a stack of its own, since the program's is put back.
__attribute__((noreturn)) static void start_over(void) {
  state->rewinder->hand_over();
  kraken_restore_resources();
  if (!kraken_restore_memory()) {
    *state->rewinder->obstacle = KRAKEN_MUCH_MEMORY;
    KRAKEN_CALL(SYS_exit_group, state->status);
  }
  __asm__ volatile("fninit; fldcw %0; ldmxcsr %1" : : "m"(state->x87_modes), "m"(state->sse_modes));
  __builtin_longjmp(state->start, 1);
}

// The mask of the signal's frame is the one that the program goes on with.
static long block_signals(const long arguments[6], uint64_t *mask) {
  const uint64_t wanted = arguments[1] ? *(const uint64_t *)arguments[1] & ~KRAKEN_SIGSYS_BIT : 0;
  const long result = KRAKEN_CALL(SYS_rt_sigprocmask, arguments[0], arguments[1] ? &wanted : NULL,
                                  arguments[2], arguments[3]);
  KRAKEN_CALL(SYS_rt_sigprocmask, SIG_BLOCK, NULL, mask, sizeof *mask);
  return result;
}

// Makes a call for the program, unless that could not be undone.
static bool make_call(long number, const long a[6], ucontext_t *context, long *result) {
  switch (number) {
  case SYS_brk:
  case SYS_mmap:
  case SYS_munmap:
  case SYS_mremap:
  case SYS_mprotect:
  case SYS_madvise:
    return kraken_map(number, a, result);
  case SYS_rt_sigprocmask:
    *result = block_signals(a, (uint64_t *)&context->uc_sigmask);
    return true;
  case SYS_sigaltstack:
    if (a[0] != 0 || a[1] == 0)
      return false;
    // The kernel would say that this handler is on that stack.
    *(stack_t *)a[1] = context->uc_stack;
    if ((uintptr_t)context->uc_mcontext.gregs[REG_RSP] - (uintptr_t)context->uc_stack.ss_sp <
        context->uc_stack.ss_size)
      ((stack_t *)a[1])->ss_flags |= SS_ONSTACK;
    return true;
  default:
    if (!is_harmless(number, a))
      return kraken_use_resource(number, a, result);
    *result = kraken_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    return true;
  }
}

static void on_call(int signal, siginfo_t *details, ucontext_t *context) {
  (void)signal;
  greg_t *registers = context->uc_mcontext.gregs;
  const long number = details->si_arch == AUDIT_ARCH_X86_64 ? details->si_syscall : KRAKEN_MANY_CALLS;
  const long arguments[6] = {registers[REG_RDI], registers[REG_RSI], registers[REG_RDX],
                             registers[REG_R10], registers[REG_R8],  registers[REG_R9]};
  long result = 0;
  if (number == SYS_exit_group) {
    state->is_dispatching = false;
    state->status = (int)(arguments[0] & 0xff);
    *(uint64_t *)&context->uc_sigmask = state->blocked;
    registers[REG_RIP] = (greg_t)start_over;
    registers[REG_RSP] = (greg_t)(state->stack + STACK_BYTES - sizeof(void *));
  } else if (++state->calls <= MAX_CALLS && make_call(number, arguments, context, &result)) {
    registers[REG_RAX] = result;
  } else {
    kraken_stop_rewinding(state->calls > MAX_CALLS ? KRAKEN_MANY_CALLS : (uint32_t)number);
    registers[REG_RIP] -= SYSCALL_LEN;
  }
}

static bool prepare(const struct kraken_rewinder *rewinder) {
  static const struct kraken_action action = {on_call, SA_SIGINFO | SA_ONSTACK | SA_NODEFER | HAS_RESTORER,
                                              kraken_restorer, 0};
  static const uint64_t unblocked = KRAKEN_SIGSYS_BIT;
  __typeof__(state) own = kraken_own_memory(sizeof *state);
  if (!own || !kraken_begin_resources() || !kraken_begin_mappings())
    return false;
  state = own;
  state->rewinder = rewinder;
  __asm__ volatile("fnstcw %0; stmxcsr %1" : "=m"(state->x87_modes), "=m"(state->sse_modes));
  KRAKEN_CALL(SYS_rt_sigprocmask, SIG_UNBLOCK, &unblocked, &state->blocked, sizeof unblocked);
  state->blocked &= ~unblocked;
  KRAKEN_CALL(SYS_rt_sigaction, SIGSYS, &action, &state->first_action, sizeof unblocked);
  return KRAKEN_CALL(SYS_prctl, SET_DISPATCH, DISPATCH_ON, kraken_syscall,
                     kraken_exempt_end - (const char *)kraken_syscall, &state->is_dispatching) == 0;
}

__attribute__((noinline)) void kraken_begin_rewinding(const struct kraken_rewinder *rewinder) {
  if (!prepare(rewinder)) {
    *rewinder->obstacle = KRAKEN_NO_MEANS;
    kraken_stop_rewinding(KRAKEN_NO_MEANS);
    return;
  }
  if (__builtin_setjmp(state->start) != 0)
    state->rewinder->await_next(state->status);
  else if (!kraken_save_pages())
    kraken_stop_rewinding(KRAKEN_NO_MEANS);
  state->calls = 0;
  state->is_dispatching = !state->has_stopped;
}
// NOLINTEND(performance-no-int-to-ptr)
#else
void kraken_begin_rewinding(const struct kraken_rewinder *rewinder) { *rewinder->obstacle = KRAKEN_NO_MEANS; }
void kraken_stop_rewinding(uint32_t obstacle) { (void)obstacle; }
#endif
