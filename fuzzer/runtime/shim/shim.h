// The part of the runtime that every instrumented program gets. Outside a campaign it only takes notes.
#ifndef KRAKEN_SHIM_H
#define KRAKEN_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KRAKEN_EXPORT __attribute__((visibility("default")))

// What a range of a loaded module holds. The numbers are shared with src/shim.rs.
enum kraken_range_kind { KRAKEN_COUNTERS, KRAKEN_MARKS, KRAKEN_TOKENS, KRAKEN_GATE, KRAKEN_RANGE_KINDS };

struct kraken_range {
  uint8_t *start;
  size_t len;
};

// The ranges of one kind, in the order in which their modules were loaded.
const struct kraken_range *kraken_ranges(enum kraken_range_kind kind, size_t *count);

void kraken_add_range(enum kraken_range_kind kind, uint8_t *start, const uint8_t *stop);

// If this is set, it gets the counters that are registered, in the place of that list.
extern void (*kraken_on_counters)(uint8_t *start, uint8_t *stop);

// The number of ranges of all kinds. It rises when a library is loaded.
extern size_t kraken_range_total;

// The section `__libfuzzer_extra_counters`, which is also among the counters.
struct kraken_range kraken_extra_counters(void);

// The loaded module that an address is in. The program's own path is empty.
struct kraken_module {
  uintptr_t base;
  const char *path;
};
struct kraken_module kraken_module_at(uintptr_t address);

// Prints the stack of each fatal signal that the program does not handle itself, and lets it end the process.
// At SIGURG it prints the stack and goes on.
void kraken_trace_crashes(void);

// Adds the stacks at which an uncaught C++ exception and its causes were thrown. It is null in a C program.
__attribute__((weak)) void kraken_trace_exceptions(void);

// The first keeps a copy of the standard error. The second gives that back to a target which has closed its
// own, or has sent it to /dev/null.
void kraken_keep_stderr(void);
void kraken_restore_stderr(void);

// The descriptor that leads to Kraken, and a function that writes there.
int kraken_report_descriptor(void);
void kraken_report(const char *text);

// Prints the stack as modules and offsets, for a program that has no sanitizer's runtime to do it.
void kraken_print_stack(int descriptor);

// Prints the frame `number` of a stack in that form.
void kraken_print_frame(int descriptor, int number, uintptr_t address);

// The lines that begin each kind of stack. `crash_report.rs` reads them.
#define KRAKEN_DEADLY_SIGNAL "\nERROR: Kraken: deadly signal\n"
#define KRAKEN_SAMPLE "\nKraken: sample\n"
#define KRAKEN_OTHER_THREAD "Kraken: another thread\n"
#define KRAKEN_WILD_CALL "Kraken: a call through a wild pointer\n"
#define KRAKEN_THROWN "\nKraken: thrown at\n"

// Which thread a SIGURG is meant for, by the value that `stack_samples.rs` gives it.
enum kraken_sampled { KRAKEN_FIRST_THREAD, KRAKEN_RUNNING_THREAD, KRAKEN_SLEEPING_THREAD };
#define KRAKEN_SAMPLED(details) ((details)->si_code == SI_QUEUE ? (details)->si_value.sival_int : 0)

// If the harness runs in an interpreter, the first is the signal at which that prints its own stack, and
// otherwise 0. The second raises it.
extern int kraken_interpreter_signal;
void kraken_print_interpreter_stack(void);

// Its glue sets this once it has printed an uncaught exception.
extern bool kraken_has_printed_traceback;

// An interpreter's glue may set this to see each bounded comparison. It returns how many bytes of the first
// operand count.
extern size_t (*kraken_on_comparison)(uintptr_t caller, const void *first, const void *second, size_t limit);

// Both do nothing in a program without Go code. The first returns once Go's runtime and packages are
// initialised. The second adds Go's stacks to those of `kraken_trace_crashes`.
void kraken_await_go(void);
void kraken_trace_go(void);

// Whether this process is running an input for the fork server, and whether it does so in `__AFL_LOOP`.
bool kraken_is_runner(void);
bool kraken_is_persistent(void);

// The first clears the coverage before an input. The second drops what was counted while coverage was off.
void kraken_begin_coverage(void);
void kraken_end_coverage(void);

// The second returns the most bytes of this thread's stack that have been in use since the first.
void kraken_begin_stack_depth(void);
size_t kraken_stack_depth(void);

// Whether this process has more than one thread.
bool kraken_has_threads(void);

// The first saves how the program was started. The second starts it so again, with one more `variable`.
void kraken_remember_start(char *const *arguments);
__attribute__((noreturn)) void kraken_restart(char *variable);

// The first sets up the hooks, and the second makes the children that this process forks from now on count.
void kraken_prepare_for_children(void);
void kraken_watch_children(void);

// In such a child, the first hands over its coverage, and the second the signal that is about to end it.
void kraken_end_child(void);
void kraken_fail_child(int signal);

// Adds the coverage of the children that have ended to that of this process, or ends it as one of them has
// failed.
void kraken_collect_children(void);

// Keeps a program's own calls from closing `descriptor`.
void kraken_spare_descriptor(int descriptor);

// The parameters of `main`.
struct kraken_arguments {
  int count;
  char **words;
};

// It is there if the program's `main` is started through the function, which adds the arguments of the
// present input.
__attribute__((weak)) extern const bool kraken_can_add_arguments;
struct kraken_arguments kraken_add_arguments(struct kraken_arguments given);

// Lists an option that has a long `name`, a `letter` or both. The `value` is `getopt_long`'s `has_arg`.
void kraken_note_option(const char *name, int letter, int value);

// What keeps a process from being rewound: the number of a system call, or one of these. `fallback.rs` has
// them too.
enum { KRAKEN_NO_OBSTACLE = 1000, KRAKEN_NO_MEANS, KRAKEN_MANY_CALLS, KRAKEN_MUCH_MEMORY, KRAKEN_LOOPS };

// What a process that is rewound does between two inputs. See rewind/rewind.h.
struct kraken_rewinder {
  // It is called when an input has ended, and the second once the process is as it was.
  void (*hand_over)(void);
  void (*await_next)(int status);
  // This gets the reason if the process stops rewinding.
  volatile uint32_t *obstacle;
};

// The first returns once for each input, until the second is called or an input does what cannot be undone.
void kraken_begin_rewinding(const struct kraken_rewinder *rewinder);
void kraken_stop_rewinding(uint32_t obstacle);

struct kraken_comparison_log;

// The log of the execution that is being traced, or null.
extern struct kraken_comparison_log *volatile kraken_log;

// Sends comparisons to `log` from now on, or nowhere if it is null.
void kraken_trace_into(struct kraken_comparison_log *log);

#endif
