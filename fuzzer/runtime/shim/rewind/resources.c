// Undoes what an input has done to the descriptors, the working folder, the file mask, the alarm and the
// actions of signals.
#define _GNU_SOURCE
#include "rewind.h"

#ifdef __x86_64__
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/time.h>

// NOLINTBEGIN(performance-no-int-to-ptr): the arguments of a system call are numbers.
enum { SIGNALS = 64, DESCRIPTORS = KRAKEN_FIRST_OWN_DESCRIPTOR };

static struct {
  // The descriptors up to this one are all that an input has touched.
  int touched;
  struct {
    // Whether it is this input's own, and whether the one that was there at the start has been closed.
    bool is_opened, is_closed;
    // A copy of that one or 0, and its flags.
    int copy, flags;
  } descriptors[DESCRIPTORS];
  // The working folder of the start, once an input has left that, and whether this one has.
  int folder;
  bool has_moved;
  bool has_alarm;
  // The file mask of the start, if this input has changed it, and otherwise -1.
  long mask;
  uint64_t changed_signals;
  struct kraken_action actions[SIGNALS];
} *state;

static long set_action(long signal, const struct kraken_action *action, struct kraken_action *old) {
  struct kraken_action allowed = *action;
  allowed.mask &= ~KRAKEN_SIGSYS_BIT;
  return KRAKEN_CALL(SYS_rt_sigaction, signal, &allowed, old, sizeof allowed.mask);
}

bool kraken_begin_resources(void) {
  state = kraken_own_memory(sizeof *state);
  if (!state)
    return false;
  state->mask = -1;
  for (int i = 0; i < SIGNALS; i++) {
    KRAKEN_CALL(SYS_rt_sigaction, i + 1, NULL, &state->actions[i], sizeof(uint64_t));
    if (state->actions[i].mask & KRAKEN_SIGSYS_BIT)
      set_action(i + 1, &state->actions[i], NULL);
  }
  return true;
}

static long hide(long descriptor) { return KRAKEN_CALL(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, DESCRIPTORS); }

// Prepares for `descriptor` to be closed.
static void release(int descriptor) {
  __typeof__(&state->descriptors[0]) own = &state->descriptors[descriptor];
  if (!own->is_opened && !own->is_closed) {
    if (own->copy <= 0) {
      own->copy = (int)hide(descriptor);
      own->flags = KRAKEN_CALL(SYS_fcntl, descriptor, F_GETFD) == FD_CLOEXEC ? O_CLOEXEC : 0;
    }
    own->is_closed = own->copy > 0;
  }
  own->is_opened = false;
  state->touched = descriptor > state->touched ? descriptor : state->touched;
}

// Notes a `descriptor` that a call has returned. If it is among Kraken's, the call is taken back.
static bool adopt(long descriptor) {
  if (descriptor >= DESCRIPTORS) {
    KRAKEN_CALL(SYS_close, descriptor);
    return false;
  }
  if (descriptor >= 0) {
    state->descriptors[descriptor].is_opened = true;
    state->touched = descriptor > state->touched ? (int)descriptor : state->touched;
  }
  return true;
}

// Whether a call that opens a descriptor would get one of the program's. One that creates a file cannot be
// made twice.
static bool has_room(void) { return state->touched < DESCRIPTORS - 16; }

static bool keep_folder(void) {
  if (state->folder <= 0) {
    const long folder = KRAKEN_CALL(SYS_open, ".", O_PATH);
    state->folder = (int)hide(folder);
    KRAKEN_CALL(SYS_close, folder);
  }
  state->has_moved = true;
  return state->folder > 0;
}

bool kraken_use_resource(long number, const long a[6], long *result) {
  const unsigned first = (unsigned)a[0];
  const unsigned second = (unsigned)a[1];
  bool opens = false;
  switch (number) {
  case SYS_close:
    // A program that closes all that there may be goes on, and Kraken's stay open.
    if (first >= DESCRIPTORS) {
      *result = KRAKEN_CALL(SYS_fcntl, first, F_GETFD);
      *result = *result < 0 ? *result : 0;
      return true;
    }
    if (KRAKEN_CALL(SYS_fcntl, first, F_GETFD) >= 0)
      release((int)first);
    break;
  case SYS_close_range:
    if (a[2] != 0 || first > second)
      return false;
    for (unsigned one = first; one <= second && one < DESCRIPTORS; one++)
      if (KRAKEN_CALL(SYS_fcntl, one, F_GETFD) >= 0) {
        release((int)one);
        KRAKEN_CALL(SYS_close, one);
      }
    *result = 0;
    return true;
  case SYS_alarm:
  case SYS_setitimer:
    if (number == SYS_setitimer && first != ITIMER_REAL)
      return false;
    state->has_alarm = true;
    break;
  case SYS_dup2:
  case SYS_dup3:
    if (second >= DESCRIPTORS)
      return false;
    opens = first != second && KRAKEN_CALL(SYS_fcntl, first, F_GETFD) >= 0;
    if (opens)
      release((int)second);
    break;
  case SYS_fcntl:
    opens = second == F_DUPFD || second == F_DUPFD_CLOEXEC;
    if (!opens && second > F_SETLKW)
      return false;
    // The end of the input puts the first descriptor back, with its flags.
    if (second == F_SETFD && first < DESCRIPTORS && !state->descriptors[first].is_opened)
      release((int)first);
    break;
  case SYS_open:
  case SYS_openat:
  case SYS_creat:
  case SYS_dup:
  case SYS_memfd_create:
  case SYS_socket:
    opens = true;
    break;
  case SYS_pipe:
  case SYS_pipe2:
    if (!has_room())
      return false;
    *result = KRAKEN_CALL(number, a[0], a[1]);
    return *result < 0 || (adopt(((const int *)a[0])[0]) && adopt(((const int *)a[0])[1]));
  case SYS_chdir:
  case SYS_fchdir:
    if (!keep_folder())
      return false;
    break;
  case SYS_umask:
    *result = KRAKEN_CALL(SYS_umask, first);
    state->mask = state->mask < 0 ? *result : state->mask;
    return true;
  case SYS_rt_sigaction:
    if (first == SIGSYS || first - 1 >= SIGNALS)
      return false;
    if (!a[1])
      break;
    state->changed_signals |= (uint64_t)1 << (first - 1);
    *result = set_action(first, (const void *)a[1], (void *)a[2]);
    return true;
  default:
    return false;
  }
  if (opens && !has_room())
    return false;
  *result = kraken_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
  return !opens || adopt(*result);
}

void kraken_restore_resources(void) {
  if (state->has_alarm)
    KRAKEN_CALL(SYS_alarm, 0);
  for (int i = 0; i <= state->touched; i++) {
    __typeof__(&state->descriptors[0]) own = &state->descriptors[i];
    if (own->is_closed)
      KRAKEN_CALL(SYS_dup3, own->copy, i, own->flags);
    else if (own->is_opened)
      KRAKEN_CALL(SYS_close, i);
    own->is_opened = own->is_closed = false;
  }
  if (state->has_moved)
    KRAKEN_CALL(SYS_fchdir, state->folder);
  if (state->mask >= 0)
    KRAKEN_CALL(SYS_umask, state->mask);
  for (; state->changed_signals != 0; state->changed_signals &= state->changed_signals - 1) {
    const int index = __builtin_ctzll(state->changed_signals);
    set_action(index + 1, &state->actions[index], NULL);
  }
  state->touched = 0, state->has_moved = state->has_alarm = false, state->mask = -1;
}
// NOLINTEND(performance-no-int-to-ptr)
#endif
