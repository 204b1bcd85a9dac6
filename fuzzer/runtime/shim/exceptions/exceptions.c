// Remembers where each C++ exception was thrown, since a handler that throws it again has unwound that stack.
#define _GNU_SOURCE
#include "../shim.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>
#include <unwind.h>

enum { MAX_FRAMES = 12, KNOWN_STACKS = 16, LATEST_THROWS = 32, MAX_CAUSES = 4 };

struct stack {
  int count;
  uintptr_t addresses[MAX_FRAMES];
};

// Unwinding would make a throw half as slow again. So each thread keeps the stacks that it has unwound, and
// knows one again if all its return addresses are still in their places.
static _Thread_local struct known_stack {
  const void *top;
  struct stack stack;
  const uintptr_t *places[MAX_FRAMES];
} known_stacks[KNOWN_STACKS];

// Another thread may throw an exception again, so all threads share these.
static struct thrown {
  const char *object;
  // The object of the exception that was being handled then.
  const char *cause;
  struct stack stack;
} throws[LATEST_THROWS];
static atomic_uint throw_count;

// These are null without a C++ library. The second is `std::set_terminate`.
__attribute__((weak, visibility("default"))) const char **const *__cxa_get_globals(void);
__attribute__((weak, visibility("default"))) void (*_ZSt13set_terminatePFvvE(void (*handler)(void)))(void);

// The latest throw whose object lies at most `distance` after `address`.
static const struct thrown *throw_of(const char *address, size_t distance) {
  const unsigned count = throw_count;
  for (unsigned age = 1; address && age <= LATEST_THROWS && age <= count; age++) {
    const struct thrown *thrown = &throws[(count - age) % LATEST_THROWS];
    if ((uintptr_t)thrown->object - (uintptr_t)address <= distance)
      return thrown;
  }
  return NULL;
}

// The header of the exception that is being handled comes just before its object. That of one from
// `std::rethrow_exception` points to the object instead, in one of its first two words.
static const struct thrown *being_handled(void) {
  enum { LONGEST_HEADER = 160 };
  const char **header = __cxa_get_globals ? *__cxa_get_globals() : NULL;
  if (!header)
    return NULL;
  return throw_of(header[0], 0) ?: throw_of(header[1], 0) ?: throw_of((const char *)header, LONGEST_HEADER);
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *into) {
  struct known_stack *known = into;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the unwinder gives addresses as numbers.
  const uintptr_t *place = (const uintptr_t *)_Unwind_GetCFA(context) - 1;
  // The first frames are our own.
  if ((const void *)place <= known->top)
    return _URC_NO_REASON;
  known->places[known->stack.count] = place;
  known->stack.addresses[known->stack.count] = _Unwind_GetIP(context);
  return ++known->stack.count < MAX_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static const struct stack *stack_above(const void *top, uintptr_t caller) {
  struct known_stack *known = &known_stacks[(((uintptr_t)top >> 4) ^ caller) % KNOWN_STACKS];
  bool is_same = known->top == top;
  for (int i = 0; is_same && i < known->stack.count; i++)
    is_same = *known->places[i] == known->stack.addresses[i];
  if (!is_same) {
    known->top = top;
    known->stack.count = 0;
    _Unwind_Backtrace(add_frame, known);
  }
  return &known->stack;
}

// Each `throw` begins with a call of this. The sanitizers have taken `__cxa_throw` for themselves.
KRAKEN_EXPORT __attribute__((weak)) void *__cxa_allocate_exception(size_t size) {
  static void *(*allocate)(size_t);
  Dl_info caller;
  if (!allocate)
    allocate = (void *(*)(size_t))dlsym(RTLD_NEXT, __func__);
  // The C++ library may have come with one that the program has opened for itself.
  if (!allocate && dladdr(__builtin_return_address(0), &caller))
    allocate = (void *(*)(size_t))dlsym(dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), __func__);
  char *object = allocate(size); // NOLINT(clang-analyzer-core.CallAndMessage): the caller links to one.
  const struct thrown *cause = being_handled();
  throws[throw_count++ % LATEST_THROWS] =
      (struct thrown){object, cause ? cause->object : NULL,
                      *stack_above(__builtin_frame_address(0), (uintptr_t)__builtin_return_address(0))};
  return object;
}

static void (*earlier_handler)(void);

static void on_terminate(void) {
  const struct thrown *thrown = being_handled();
  for (int causes = 0; thrown && causes <= MAX_CAUSES; causes++, thrown = throw_of(thrown->cause, 0)) {
    kraken_report(KRAKEN_THROWN);
    // One less than a return address is within the call.
    for (int i = 0; i < thrown->stack.count; i++)
      kraken_print_frame(kraken_report_descriptor(), i, thrown->stack.addresses[i] - 1);
  }
  earlier_handler();
}

void kraken_trace_exceptions(void) {
  if (_ZSt13set_terminatePFvvE && !earlier_handler)
    earlier_handler = _ZSt13set_terminatePFvvE(on_terminate);
}
