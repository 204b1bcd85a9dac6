// Gives an input the mappings that it asks for, and takes them back.
//
// New memory costs a fault for each page, which is most of what a fork costs. So the heap and plain anonymous
// mappings are kept, filled with zeros, and given to the next input that asks. All others are really removed.
// What an input has given back has no access until the input ends, so that a use of it is a crash.
#define _GNU_SOURCE
#include "rewind.h"

#ifdef __x86_64__
#include <sys/mman.h>
#include <sys/syscall.h>

enum { MAX_MAPPINGS = 512, MAX_KEPT_LEN = 16 << 20, MAX_FILLED_LEN = 256 << 10 };

enum use {
  // It is kept, and this input may have it.
  FREE,
  // It is kept, and this input has it.
  TAKEN,
  // It is kept, and this input has unmapped it.
  RETURNED,
  // It is removed after this input.
  PASSING,
  // It is an address that this input has asked for in a reserved area.
  CLAIMED,
};

struct mapping {
  struct kraken_span span;
  enum use use;
  // The end that this input has asked for.
  uintptr_t asked_end;
};

static struct {
  // The end of the heap at the start, for the program, and in fact.
  uintptr_t first_break, program_break, real_break;
  size_t count;
  struct mapping all[MAX_MAPPINGS];
} *state;

static uintptr_t page_end(uintptr_t address) { return (address + KRAKEN_PAGE - 1) & -(uintptr_t)KRAKEN_PAGE; }

static long pass(long number, const long a[6]) {
  return kraken_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

static bool protect(struct kraken_span span, int access) {
  return span.start >= span.end || KRAKEN_CALL(SYS_mprotect, span.start, span.end - span.start, access) == 0;
}

// The pages of the heap from `start` to `end` that it did not have at the start.
static struct kraken_span grown(uintptr_t start, uintptr_t end) {
  return (struct kraken_span){page_end(start > state->first_break ? start : state->first_break),
                              page_end(end)};
}

bool kraken_begin_mappings(void) {
  state = kraken_own_memory(sizeof *state);
  if (state)
    state->first_break = state->program_break = state->real_break = (uintptr_t)KRAKEN_CALL(SYS_brk, 0);
  return state != NULL;
}

static bool move_break(uintptr_t wanted, long *result) {
  if (wanted > state->real_break && (uintptr_t)KRAKEN_CALL(SYS_brk, wanted) == wanted) {
    const struct kraken_span more = {page_end(state->real_break), page_end(wanted)};
    state->real_break = wanted;
    if (!kraken_watch_pages(more))
      return false;
  }
  if (wanted != 0 && wanted <= state->real_break) {
    // The C library takes it that the heap has zeros wherever it grows.
    const struct kraken_span freed = {page_end(wanted), page_end(state->program_break)};
    if (freed.start < freed.end && !kraken_zero_pages(freed))
      return false;
    if (!protect(grown(state->program_break, wanted), PROT_READ | PROT_WRITE) ||
        !protect(grown(wanted, state->program_break), PROT_NONE))
      return false;
    state->program_break = wanted;
  }
  *result = (long)state->program_break;
  return true;
}

static void add(struct kraken_span span, enum use use) {
  state->all[state->count++] = (struct mapping){span, use, span.end};
}

// The mapping of this input's that has all of `span`.
static struct mapping *owner_of(struct kraken_span span) {
  for (struct mapping *one = state->all; one < state->all + state->count; one++)
    if ((one->use == TAKEN || one->use == PASSING) && one->span.start <= span.start &&
        span.end <= one->asked_end)
      return one;
  return NULL;
}

// Makes `one` a mapping to which anything may be done, since it is removed afterwards.
static void stop_keeping(struct mapping *one) {
  if (one->use == TAKEN) {
    kraken_unwatch_pages(one->span);
    KRAKEN_CALL(SYS_munmap, one->asked_end, one->span.end - one->asked_end);
    one->span.end = one->asked_end;
    one->use = PASSING;
  }
}

static long map_anywhere(const long arguments[6], uintptr_t len, bool is_plain) {
  const bool is_kept = is_plain && arguments[0] == 0 && len > 0 && len <= MAX_KEPT_LEN;
  for (struct mapping *one = state->all; is_kept && one < state->all + state->count; one++)
    if (one->use == FREE && one->span.end - one->span.start - len <= len / 2) {
      one->use = TAKEN;
      one->asked_end = one->span.start + len;
      return (long)one->span.start;
    }
  const bool is_small_file = !(arguments[3] & MAP_ANONYMOUS) && len <= MAX_FILLED_LEN;
  const long start = is_small_file ? kraken_map_filled(arguments) : pass(SYS_mmap, arguments);
  const struct kraken_span span = {(uintptr_t)start, (uintptr_t)start + len};
  if (start >= 0)
    add(span, is_kept && state->count < MAX_MAPPINGS / 4 && kraken_watch_pages(span) ? TAKEN : PASSING);
  return start;
}

// A sanitizer maps its heap into an area that it has reserved, and maps its shadow anew to clear that.
static bool map_plainly_at(struct kraken_span span) {
  if (!kraken_was_reserved(span))
    return kraken_zero_pages(span);
  for (const struct mapping *one = state->all; one < state->all + state->count; one++)
    if (one->use == CLAIMED && one->span.start < span.end && span.start < one->span.end)
      return kraken_zero_pages(span);
  add(span, CLAIMED);
  return kraken_is_watched(span) || (protect(span, PROT_READ | PROT_WRITE) && kraken_watch_pages(span));
}

static bool unmap(struct mapping *owner, struct kraken_span span) {
  if (span.start != owner->span.start || span.end != owner->asked_end) {
    // The hole stays reserved, or the end of the input would remove whatever else has been put there.
    stop_keeping(owner);
    return KRAKEN_CALL(SYS_mmap, span.start, span.end - span.start, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1) >= 0;
  }
  if (owner->use == TAKEN) {
    owner->use = RETURNED;
    return protect(owner->span, PROT_NONE);
  }
  *owner = state->all[--state->count];
  return KRAKEN_CALL(SYS_munmap, span.start, span.end - span.start) == 0;
}

bool kraken_map(long number, const long arguments[6], long *result) {
  if (number == SYS_brk)
    return move_break((uintptr_t)arguments[0], result);
  const uintptr_t len = page_end((uintptr_t)arguments[1]);
  const struct kraken_span span = {(uintptr_t)arguments[0], (uintptr_t)arguments[0] + len};
  const bool is_plain = number == SYS_mmap && arguments[2] == (PROT_READ | PROT_WRITE) &&
                        (arguments[3] & ~(MAP_FIXED | MAP_NORESERVE)) == (MAP_PRIVATE | MAP_ANONYMOUS);
  if (state->count == MAX_MAPPINGS || span.end < span.start)
    return false;
  if (number == SYS_mmap && !(arguments[3] & MAP_FIXED)) {
    *result = map_anywhere(arguments, len, is_plain);
    return true;
  }
  if (len == 0 || span.start % KRAKEN_PAGE != 0)
    return false;
  struct mapping *owner = owner_of(span);
  *result = number == SYS_mmap ? arguments[0] : 0;
  if (number == SYS_madvise && arguments[2] != MADV_DONTNEED)
    // These only advise.
    return arguments[2] <= MADV_WILLNEED || arguments[2] == MADV_FREE ||
           (arguments[2] >= MADV_HUGEPAGE && arguments[2] <= MADV_DODUMP);
  if (!owner)
    return number == SYS_madvise ? kraken_zero_pages(span) : is_plain && map_plainly_at(span);
  if (number == SYS_munmap)
    return unmap(owner, span);
  if (number == SYS_mremap && (span.start != owner->span.start || span.end != owner->asked_end ||
                               (arguments[3] & ~MREMAP_MAYMOVE) != 0))
    return false;
  stop_keeping(owner);
  *result = pass(number, arguments);
  if (number == SYS_mremap && *result >= 0) {
    owner->asked_end = (uintptr_t)*result + page_end((uintptr_t)arguments[2]);
    owner->span = (struct kraken_span){(uintptr_t)*result, owner->asked_end};
  }
  return true;
}

bool kraken_restore_memory(void) {
  size_t kept = 0;
  for (const struct mapping *one = state->all; one < state->all + state->count; one++) {
    if (one->use == RETURNED && !protect(one->span, PROT_READ | PROT_WRITE))
      return false;
    if (one->use == PASSING)
      KRAKEN_CALL(SYS_munmap, one->span.start, one->span.end - one->span.start);
    else if (one->use != CLAIMED)
      state->all[kept++] = (struct mapping){one->span, FREE, 0};
  }
  state->count = kept;
  const uintptr_t last_break = state->program_break;
  state->program_break = state->first_break;
  return kraken_restore_pages(grown(last_break, state->real_break)) &&
         protect(grown(0, last_break), PROT_NONE);
}

void kraken_end_mappings(void) { KRAKEN_CALL(SYS_brk, state->program_break); }
#endif
