// Saves the private memory of a process that has just been forked, and puts back what has been written since.
//
// After a fork, the first write to any page is a fault, and gives the process a page of its own. The kernel
// tells which those are. They stay writable, so the list is the same for as long as there is no new fault.
#define _GNU_SOURCE
#include "rewind.h"

#ifdef __x86_64__
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

// NOLINTBEGIN(performance-no-int-to-ptr): the kernel gives addresses as numbers.
enum {
  MAX_SAVED = 1 << 15,
  MAX_WRITTEN = 1 << 14,
  MAX_AREAS = 2048,
  MAX_OWN = 8,
  LISTING_BYTES = 1 << 20,
  // The entries of `pagemap` that are read at once.
  BATCH = 4096,
  // In a larger area, the kernel is first asked for the ranges that have pages.
  LARGE_AREA = 16 << 20,
  // A page of zeros that so many inputs in a row have not written is given back.
  MAX_IDLE = 64,
};
#define PRESENT ((uint64_t)1 << 63)
#define SWAPPED ((uint64_t)1 << 62)
#define EXCLUSIVE ((uint64_t)1 << 56)
#define OF_FILE ((uint64_t)1 << 61)

enum area_kind { ANONYMOUS, OF_A_FILE, RESERVED };
struct area {
  struct kraken_span span;
  enum area_kind kind;
};

struct written {
  uintptr_t page;
  // What it held, or null for zeros.
  const void *copy;
  unsigned idle;
};

static struct {
  int pagemap;
  long faults;
  // The areas and both lists of pages are in the order of their addresses.
  size_t area_count, saved_count, written_count, old_count, old_at;
  struct area areas[MAX_AREAS];
  struct written *written, *old;
  bool is_overfull;
  uintptr_t saved[MAX_SAVED];
  struct written lists[2][MAX_WRITTEN];
  uint64_t entries[BATCH];
  char listing[LISTING_BYTES];
  __attribute__((aligned(KRAKEN_PAGE))) uint8_t copies[MAX_SAVED][KRAKEN_PAGE];
} *state;

static uintptr_t own[MAX_OWN];
static size_t own_count;

void *kraken_own_memory(size_t len) {
  // With a guard on each side, the kernel lists it as an area of its own.
  const long start = KRAKEN_CALL(SYS_mmap, 0, len + (2L * KRAKEN_PAGE), PROT_NONE,
                                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  if (start < 0 || KRAKEN_CALL(SYS_mprotect, start + KRAKEN_PAGE, len, PROT_READ | PROT_WRITE) != 0)
    return NULL;
  own[own_count++] = (uintptr_t)start + KRAKEN_PAGE;
  return (void *)own[own_count - 1];
}

// A sanitizer would intercept `memcpy` and `memset`.
static void copy_page(void *to, const void *from) {
  size_t len = KRAKEN_PAGE;
  __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(len) : : "memory");
}

static void zero_bytes(void *to, size_t len) {
  __asm__ volatile("rep stosb" : "+D"(to), "+c"(len) : "a"(0) : "memory");
}

static bool is_zero(const uint64_t *page) {
  enum { STRIDE = 32 };
  for (size_t at = 0; at < KRAKEN_PAGE / sizeof *page; at += STRIDE) {
    uint64_t bits = 0;
    for (size_t i = 0; i < STRIDE; i++)
      bits |= page[at + i];
    if (bits != 0)
      return false;
  }
  return true;
}

typedef void visitor(uintptr_t page, uint64_t entry);

static bool visit_entries(struct kraken_span span, visitor *visit) {
  for (uintptr_t page = span.start; page < span.end;) {
    const size_t left = (span.end - page) / KRAKEN_PAGE;
    const long len = (long)((left < BATCH ? left : BATCH) * sizeof(uint64_t));
    if (KRAKEN_CALL(SYS_pread64, state->pagemap, state->entries, len,
                    page / KRAKEN_PAGE * sizeof(uint64_t)) != len)
      return false;
    for (size_t i = 0; i < len / sizeof(uint64_t); i++, page += KRAKEN_PAGE)
      if (state->entries[i] & (PRESENT | SWAPPED))
        visit(page, state->entries[i]);
  }
  return true;
}

// Calls `visit` for each page of `span` that is in memory or swapped out.
static bool visit_pages(struct kraken_span span, visitor *visit) {
  // These are `PAGEMAP_SCAN` and its types, from Linux 6.7.
  enum { HAS_PAGE = 1 << 3 | 1 << 4, RANGES = 64, MAX_WITHOUT_SCAN = 1 << 30 };
  struct {
    uint64_t start, end, categories;
  } ranges[RANGES];
  struct {
    uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages, inverted, all_of, any_of, returned;
  } scan;
  while (span.end - span.start > LARGE_AREA) {
    zero_bytes(&scan, sizeof scan);
    scan.size = sizeof scan, scan.start = span.start, scan.end = span.end;
    scan.vec = (uintptr_t)ranges, scan.vec_len = RANGES, scan.any_of = HAS_PAGE;
    const long count = KRAKEN_CALL(SYS_ioctl, state->pagemap, _IOWR('f', 16, scan), &scan);
    if (count < 0)
      return span.end - span.start <= MAX_WITHOUT_SCAN && visit_entries(span, visit);
    for (long i = 0; i < count; i++)
      if (!visit_entries((struct kraken_span){ranges[i].start, ranges[i].end}, visit))
        return false;
    span.start = count < RANGES ? span.end : ranges[count - 1].end;
  }
  return visit_entries(span, visit);
}

static bool add_area(struct kraken_span span, enum area_kind kind) {
  if (state->area_count == MAX_AREAS)
    return false;
  size_t at = state->area_count++;
  for (; at > 0 && state->areas[at - 1].span.start > span.start; at--)
    state->areas[at] = state->areas[at - 1];
  state->areas[at] = (struct area){span, kind};
  return true;
}

static uintptr_t read_hex(const char **text) {
  uintptr_t number = 0;
  for (; (**text >= '0' && **text <= '9') || (**text >= 'a' && **text <= 'f'); ++*text)
    number = (number * 16) + (**text <= '9' ? **text - '0' : **text - 'a' + 10);
  ++*text;
  return number;
}

// Takes in one line of `/proc/self/maps`, which is `START-END rwxp OFFSET MAJOR:MINOR INODE NAME`.
static bool read_area(const char *line, const char *end) {
  struct kraken_span span;
  span.start = read_hex(&line), span.end = read_hex(&line);
  const char *access = line;
  line += sizeof "rwxp";
  read_hex(&line), read_hex(&line), read_hex(&line);
  const bool is_anonymous = read_hex(&line) == 0;
  for (size_t i = 0; i < own_count; i++)
    if (own[i] == span.start)
      return true;
  struct rlimit limit;
  // The stack grows downwards, as far as its limit, or up to the area below it.
  if (end[-1] == ']' && end[-2] == 'k' && KRAKEN_CALL(SYS_getrlimit, RLIMIT_STACK, &limit) == 0) {
    const uintptr_t below = state->areas[state->area_count - 1].span.end;
    span.start =
        limit.rlim_cur < span.end - below ? (span.end - limit.rlim_cur) & -(uintptr_t)KRAKEN_PAGE : below;
  }
  if (access[3] == 'p' && access[1] == 'w')
    return access[0] == 'r' && add_area(span, is_anonymous ? ANONYMOUS : OF_A_FILE);
  return access[3] != 'p' || access[0] != '-' || !is_anonymous || add_area(span, RESERVED);
}

static bool read_areas(void) {
  const long file = KRAKEN_CALL(SYS_open, "/proc/self/maps", O_RDONLY);
  long len = 0;
  long count = 0;
  while ((count = KRAKEN_CALL(SYS_read, file, state->listing + len, LISTING_BYTES - len)) > 0)
    len += count;
  KRAKEN_CALL(SYS_close, file);
  const char *line = state->listing;
  for (const char *at = line; at < state->listing + len; at++) {
    if (*at == '\n' && !read_area(line, at))
      return false;
    line = *at == '\n' ? at + 1 : line;
  }
  return count == 0 && len < LISTING_BYTES;
}

static void save_page(uintptr_t page, uint64_t entry) {
  (void)entry;
  state->is_overfull |= state->saved_count == MAX_SAVED;
  if (!state->is_overfull && !is_zero((const void *)page)) {
    copy_page(state->copies[state->saved_count], (const void *)page);
    state->saved[state->saved_count++] = page;
  }
}

bool kraken_save_pages(void) {
  state = kraken_own_memory(sizeof *state);
  if (!state)
    return false;
  // One write would make a huge page the process's own as a whole.
  KRAKEN_CALL(SYS_prctl, PR_SET_THP_DISABLE, 1);
  const long pagemap = KRAKEN_CALL(SYS_open, "/proc/self/pagemap", O_RDONLY);
  state->pagemap = (int)KRAKEN_CALL(SYS_fcntl, pagemap, F_DUPFD_CLOEXEC, KRAKEN_FIRST_OWN_DESCRIPTOR);
  KRAKEN_CALL(SYS_close, pagemap);
  state->written = state->lists[0], state->old = state->lists[1];
  // Some kernels, such as those of sandboxes, have a `pagemap` that says nothing.
  uint64_t entry = 0;
  KRAKEN_CALL(SYS_pread64, state->pagemap, &entry, sizeof entry,
              (uintptr_t)state / KRAKEN_PAGE * sizeof entry);
  bool is_saved = (entry & EXCLUSIVE) && read_areas();
  for (const struct area *area = state->areas; is_saved && area < state->areas + state->area_count; area++) {
    for (uintptr_t page = area->span.start; area->kind == OF_A_FILE && page < area->span.end;
         page += KRAKEN_PAGE)
      save_page(page, 0);
    is_saved = area->kind != ANONYMOUS || visit_pages(area->span, save_page);
  }
  return is_saved && !state->is_overfull;
}

// The index of the first saved page that is not below `page`.
static size_t saved_from(uintptr_t page) {
  size_t low = 0;
  for (size_t high = state->saved_count; low < high;) {
    const size_t middle = (low + high) / 2;
    if (state->saved[middle] < page)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static const struct area *area_with(struct kraken_span span, enum area_kind kind) {
  for (const struct area *area = state->areas; area < state->areas + state->area_count; area++)
    if (area->kind == kind && area->span.start <= span.start && span.end <= area->span.end)
      return area;
  return NULL;
}

static void note_if_written(uintptr_t page, uint64_t entry) {
  if ((entry & OF_FILE) || !(entry & (EXCLUSIVE | SWAPPED)))
    return;
  state->is_overfull |= state->written_count == MAX_WRITTEN;
  if (state->is_overfull)
    return;
  while (state->old_at < state->old_count && state->old[state->old_at].page < page)
    state->old_at++;
  const bool is_old = state->old_at < state->old_count && state->old[state->old_at].page == page;
  const size_t index = saved_from(page);
  const bool is_saved = index < state->saved_count && state->saved[index] == page;
  state->written[state->written_count++] = (struct written){page, is_saved ? state->copies[index] : NULL,
                                                            is_old ? state->old[state->old_at].idle : 0};
}

static bool list_written_pages(void) {
  struct written *spare = state->old;
  state->old = state->written, state->old_count = state->written_count, state->old_at = 0;
  state->written = spare, state->written_count = 0;
  for (const struct area *area = state->areas; area < state->areas + state->area_count; area++)
    if (area->kind != RESERVED && !visit_pages(area->span, note_if_written))
      return false;
  return !state->is_overfull;
}

static long count_faults(void) {
  struct rusage usage;
  KRAKEN_CALL(SYS_getrusage, RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

long kraken_map_filled(const long a[6]) {
  const long before = count_faults();
  const long start = kraken_syscall(SYS_mmap, a[0], a[1], a[2], a[3] | MAP_POPULATE, a[4], a[5]);
  state->faults += state->faults < 0 ? 0 : count_faults() - before;
  return start;
}

bool kraken_restore_pages(struct kraken_span closed) {
  const long faults = count_faults();
  if (faults != state->faults && !list_written_pages())
    return false;
  state->faults = faults;
  size_t kept = 0;
  for (const struct written *one = state->written; one < state->written + state->written_count; one++) {
    const struct kraken_span span = {one->page, one->page + KRAKEN_PAGE};
    const bool is_closed = closed.start <= span.start && span.start < closed.end;
    const unsigned idle = !one->copy && (is_closed || is_zero((const void *)span.start)) ? one->idle + 1 : 0;
    if (one->copy)
      copy_page((void *)span.start, one->copy);
    else if (idle == 0)
      zero_bytes((void *)span.start, KRAKEN_PAGE);
    if (idle == MAX_IDLE && kraken_is_watched(span))
      KRAKEN_CALL(SYS_madvise, span.start, KRAKEN_PAGE, MADV_DONTNEED);
    else
      state->written[kept++] = (struct written){span.start, one->copy, idle};
  }
  state->written_count = kept;
  return true;
}

bool kraken_watch_pages(struct kraken_span span) {
  for (struct area *area = state->areas; area < state->areas + state->area_count; area++)
    if (area->kind == ANONYMOUS && area->span.start <= span.start && span.start <= area->span.end) {
      area->span.end = span.end > area->span.end ? span.end : area->span.end;
      return true;
    }
  return add_area(span, ANONYMOUS);
}

void kraken_unwatch_pages(struct kraken_span span) {
  struct area *area = (struct area *)area_with(span, ANONYMOUS);
  if (!area)
    return;
  const struct kraken_span rest = {span.end, area->span.end};
  area->span.end = span.start;
  state->is_overfull |= rest.start < rest.end && !add_area(rest, ANONYMOUS);
  // The list must not name a page that is no longer there.
  state->faults = -1;
}

bool kraken_is_watched(struct kraken_span span) { return area_with(span, ANONYMOUS) != NULL; }

bool kraken_zero_pages(struct kraken_span span) {
  enum { SHORT = 1 << 14 };
  if (!kraken_is_watched(span))
    return false;
  if (span.end - span.start <= SHORT) {
    zero_bytes((void *)span.start, span.end - span.start);
    return true;
  }
  // Unless there has been a fault, only the listed pages and the saved ones can have anything in them.
  if (count_faults() != state->faults)
    KRAKEN_CALL(SYS_madvise, span.start, span.end - span.start, MADV_DONTNEED);
  else
    for (const struct written *one = state->written; one < state->written + state->written_count; one++)
      if (one->page - span.start < span.end - span.start)
        zero_bytes((void *)one->page, KRAKEN_PAGE);
  // This also makes a saved page count as written.
  for (size_t i = saved_from(span.start); i < state->saved_count && state->saved[i] < span.end; i++)
    zero_bytes((void *)state->saved[i], KRAKEN_PAGE);
  return true;
}

bool kraken_was_reserved(struct kraken_span span) { return area_with(span, RESERVED) != NULL; }
// NOLINTEND(performance-no-int-to-ptr)
#endif
