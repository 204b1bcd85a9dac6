// Lets one process run a program's inputs one after another, each from the state in which it was forked.
//
// The kernel sends each system call of the program to `calls.c`, which allows those that can be undone. At
// `exit_group`, which every way of ending leads to, it undoes them, `pages.c` puts the memory back, and the
// program starts over. Nothing depends on the C library, the C++ runtime or a sanitizer, whose state is only
// more memory. At any other call the process stops rewinding, and goes on as a forked one would.
#ifndef KRAKEN_REWIND_H
#define KRAKEN_REWIND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KRAKEN_PAGE = 4096 };

// A range of addresses.
struct kraken_span {
  uintptr_t start, end;
};

// Makes a system call that is not sent to `calls.c`. It returns minus the error's number.
long kraken_syscall(long number, long a, long b, long c, long d, long e, long f);
#define KRAKEN_CALL6(number, a, b, c, d, e, f, ...)                                                          \
  kraken_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define KRAKEN_CALL(...) KRAKEN_CALL6(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

// Descriptors from this one on are Kraken's.
enum { KRAKEN_FIRST_OWN_DESCRIPTOR = 190 };

// Maps memory that is never put back, or returns null. Call it before `kraken_save_pages`.
void *kraken_own_memory(size_t len);

// Copies the pages of the process. It fails if they are too many, or if the kernel does not tell which are
// written.
bool kraken_save_pages(void);

// Puts back each page that has been written. Those in `closed` have zeros, and no access. It fails if a new
// process would do that more quickly.
bool kraken_restore_pages(struct kraken_span closed);

// Does `mmap` with all its faults at once, so that they are not taken for writes to other pages.
long kraken_map_filled(const long arguments[6]);

// The first has a `span` of anonymous memory filled with zeros by each restore, and the second ends that.
bool kraken_watch_pages(struct kraken_span span);
void kraken_unwatch_pages(struct kraken_span span);

// Whether all of a `span` is watched and anonymous. The second also fills it with zeros then.
bool kraken_is_watched(struct kraken_span span);
bool kraken_zero_pages(struct kraken_span span);

// Whether a `span` had no access and no file when the pages were saved, as a sanitizer's heap has not.
bool kraken_was_reserved(struct kraken_span span);

// The first prepares for the others, and comes before the pages are saved. The second makes a system call
// that changes the mappings, unless that could not be undone. The third undoes those of an input, and then
// puts the pages back, which may fail. The fourth hands them over to the kernel.
bool kraken_begin_mappings(void);
bool kraken_map(long number, const long arguments[6], long *result);
bool kraken_restore_memory(void);
void kraken_end_mappings(void);

// The same for the descriptors, the working folder, the file mask and the actions of signals.
bool kraken_begin_resources(void);
bool kraken_use_resource(long number, const long arguments[6], long *result);
void kraken_restore_resources(void);

// The kernel's `struct sigaction`, and the bit of SIGSYS in its mask. That signal must never be blocked.
struct kraken_action {
  void *handler;
  unsigned long flags;
  void (*restorer)(void);
  uint64_t mask;
};
#define KRAKEN_SIGSYS_BIT ((uint64_t)1 << 30)

#endif
