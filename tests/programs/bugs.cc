// Many planted bugs. After the password come the bug's number, a route to it, and a number that varies it.
// NOLINTBEGIN: these are bugs on purpose.
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <vector>

#define APART __attribute__((noinline)) static

static volatile int sink;
static char *volatile escaped;
static char table[24];
static const char text[256] = "some text to copy";

// What several bugs end in.
APART void insist(bool condition, const char *what) {
  if (!condition) {
    fprintf(stderr, "broken: %s\n", what);
    abort();
  }
}
APART void require_that(bool condition) {
  if (!condition)
    __builtin_trap();
}
APART void append(char *to, const char *from, size_t len) { memcpy(to, from, len); }
APART int word_at(const char *bytes) { return *(const volatile int *)bytes; }
APART char *grab(size_t len) {
  char *block = (char *)malloc(len);
  insist(block, "memory");
  return block;
}
APART int step(int state) { return state * 5 + sink; }

static void heap_write(int n) {
  escaped = (char *)malloc(8 + n);
  escaped[8 + n] = 1;
  free(escaped);
}
static void heap_read(int n) {
  escaped = (char *)calloc(1, 8 + n);
  for (int i = 0; i <= 8 + n; i++)
    sink += escaped[i];
  free(escaped);
}
static void stack_write(int n) {
  char name[16] = {};
  escaped = name;
  escaped[16 + n % 4] = 1;
}
static void global_read(int n) {
  escaped = table;
  sink = escaped[24 + n % 8];
}
static void use_after_free(int n) {
  escaped = (char *)malloc(16);
  free(escaped);
  sink = escaped[n % 16];
}
static void double_free(int n) {
  escaped = (char *)malloc(n + 1);
  free(escaped);
  free(escaped);
}
static void bad_free(int n) {
  escaped = (char *)malloc(64);
  free(escaped + 16 + n % 8);
}
static void mismatched_delete(int n) {
  escaped = new char[n + 1];
  free(escaped);
}
static void use_after_scope(int n) {
  {
    char inner[32] = {};
    escaped = inner;
  }
  sink = escaped[n % 32];
}
static void overlapping_copy(int n) {
  escaped = (char *)calloc(1, 128);
  memcpy(escaped, escaped + 1, 8 + n);
  free(escaped);
}
static void copy_name(int n) {
  escaped = (char *)malloc(8);
  memcpy(escaped, text, 9 + n);
  free(escaped);
}
static void copy_value(int n) {
  escaped = (char *)malloc(12);
  memcpy(escaped, text, 13 + n);
  free(escaped);
}
static void append_key(int n) {
  escaped = (char *)malloc(8);
  append(escaped, text, 9 + n);
  free(escaped);
}
static void append_body(int n) {
  escaped = (char *)malloc(12);
  append(escaped, text, 13 + n);
  free(escaped);
}
static void read_header(int n) {
  escaped = (char *)calloc(1, 16);
  sink = word_at(escaped + 16 + 4 * (n % 2));
  free(escaped);
}
static void read_trailer(int n) {
  escaped = (char *)calloc(1, 32);
  sink = word_at(escaped + 32 + 4 * (n % 2));
  free(escaped);
}
static void lose_node(int n) {
  escaped = grab(n + 1);
  for (int i = 0; i <= n; i++)
    escaped[i] = text[i];
  escaped = nullptr;
}
static void lose_name(int n) {
  escaped = grab(n + 2);
  for (int i = 0; i <= n; i++)
    escaped[i] = table[i % 24];
  escaped = nullptr;
}

// The rest show without a sanitizer too.
static void null_write(int n) {
  escaped = nullptr;
  escaped[n] = 1;
}
static void null_string(int n) {
  escaped = nullptr;
  for (int i = 0; i < n; i++)
    sink += text[i];
  sink = strlen(escaped);
  sink++;
}
static void divide(int n) {
  sink = 0;
  sink = (n + 7) / sink;
}
static void bad_width(int n) {
  for (int i = 0; i < n; i++)
    sink += text[i];
  insist(n < 0, "width");
  sink++;
}
static void bad_height(int n) {
  for (int i = 0; i < n; i++)
    sink -= text[i];
  insist(n > 999, "height");
  sink++;
}
static void bad_offset(int n) {
  for (int i = 0; i < n; i++)
    sink |= text[i];
  require_that(n < 0);
  sink++;
}
static void bad_count(int n) {
  for (int i = 0; i < n; i++)
    sink &= text[i];
  require_that(n > 999);
  sink++;
}
APART void open_record(int kind, int len) {
  for (int i = 0; i < len; i++)
    sink += text[i];
  if (kind == 1)
    abort();
  sink = len;
  if (kind == 2)
    abort();
  assert(kind != 3);
  sink = kind;
}
static void first_abort(int n) { open_record(1, n); }
static void second_abort(int n) { open_record(2, n); }
static void assertion(int n) { open_record(3, n); }
static void uncaught(int n) {
  std::vector<int> items(n + 1);
  for (int &item : items)
    item = sink;
  if (items.size() < 999)
    throw std::runtime_error("too few");
  sink = items[999];
}
APART int parse_value(int n);
APART int parse_list(int n) { return parse_value(n + 1) + sink; }
APART int parse_value(int n) {
  if (sink == -77)
    return 0;
  return (n % 3 ? parse_list(n) : parse_value(n + 1)) * sink;
}
APART int walk_tree(int n) { return sink == -77 ? 0 : walk_tree(n + 1) ^ sink; }
static void deep_value(int n) { sink = parse_value(n); }
static void deep_tree(int n) { sink = walk_tree(n); }
static void endless_scan(int n) {
  for (;;)
    sink = step(n) + step(sink) / (n + 3);
}
static void endless_merge(int n) {
  for (;;)
    sink = (sink + n) % 7;
}

using Bug = void (*)(int);
static const Bug bugs[] = {null_write,        null_string,  divide,        bad_width,       bad_height,
                           first_abort,       second_abort, assertion,     uncaught,        deep_value,
                           deep_tree,         endless_scan, endless_merge, bad_offset,      bad_count,
                           heap_write,        heap_read,    stack_write,   global_read,     use_after_free,
                           double_free,       bad_free,     copy_name,     use_after_scope, overlapping_copy,
                           mismatched_delete, copy_value,   append_key,    append_body,     read_header,
                           read_trailer,      lose_node,    lose_name};

static Bug volatile chosen;
static int variation;

APART void from_header() {
  chosen(variation);
  sink = 1;
}
template <int Version> APART void from_body() {
  chosen(variation);
  sink = Version;
}
APART void from_nesting(int depth) {
  if (depth == 0)
    chosen(variation);
  else
    from_nesting(depth - 1);
  sink = depth;
}
static int from_library(const void *, const void *) {
  chosen(variation);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 11 || memcmp(data, "password", 8) != 0 || data[8] >= sizeof bugs / sizeof *bugs)
    return 0;
  chosen = bugs[data[8]];
  variation = data[10] % 100;
  int pair[2] = {};
  switch (data[9]) {
  case 0:
    chosen(variation);
    break;
  case 1:
    from_header();
    break;
  case 2:
    from_body<2>();
    break;
  case 3:
    from_body<3>();
    break;
  case 4:
    qsort(pair, 2, sizeof *pair, from_library);
    break;
  default:
    from_nesting(data[9] % 16);
  }
  return 0;
}
// NOLINTEND
