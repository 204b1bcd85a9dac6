// Six kinds of bug, each at three depths. The first byte of an input chooses the kind.
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

// A bug leaves a file instead of crashing: see ../src/bugs/planted.rs.
#define BUG(name)                                                                                            \
  do {                                                                                                       \
    static bool reached;                                                                                     \
    leave_file(name ".bug", &reached);                                                                       \
  } while (0)

__attribute__((no_sanitize("coverage"), noinline)) static void leave_file(const char *name, bool *reached) {
  if (!*reached)
    close(open(name, O_WRONLY | O_CREAT | O_EXCL, 0600));
  *reached = true;
}

#define REQUIRE(condition)                                                                                   \
  do {                                                                                                       \
    if (!(condition))                                                                                        \
      return;                                                                                                \
  } while (0)

// Keeps the compiler from undoing a computation, or from joining comparisons.
static uint32_t opaque(uint32_t value) {
  volatile uint32_t kept = value;
  return kept;
}

static uint32_t big16(const uint8_t *data) { return (uint32_t)data[0] << 8 | data[1]; }
static uint32_t big32(const uint8_t *data) { return big16(data) << 16 | big16(data + 2); }

// Bytes that are decoded before they are compared.
static void bytes(const uint8_t *data, size_t size) {
#define ONE(i) REQUIRE(size > (i) && opaque((uint8_t)(data[i] * 91 + 7)) == (uint8_t)((i) * 53 + 11))
#define FOUR(i)                                                                                              \
  ONE(i);                                                                                                    \
  ONE((i) + 1);                                                                                              \
  ONE((i) + 2);                                                                                              \
  ONE((i) + 3)
  FOUR(0);
  BUG("bytes-4");
  FOUR(4);
  FOUR(8);
  BUG("bytes-12");
  FOUR(12);
  FOUR(16);
  FOUR(20);
  BUG("bytes-24");
}

// Magic numbers and strings, further and further in.
static void magic(const uint8_t *data, size_t size) {
  REQUIRE(size >= 4 && opaque(big32(data)) == 0x7b3a91c4);
  BUG("magic-1");
  REQUIRE(size >= 20 && memcmp(data + 8, "HEADER/2.0\r\n", 12) == 0);
  REQUIRE(size >= 44 && opaque(big32(data + 40)) == 0xd00d5e11);
  BUG("magic-3");
  REQUIRE(size >= 104 && opaque(big32(data + 100)) == 0x19c3e870);
  REQUIRE(size >= 208 && memcmp(data + 200, "TRAILER!", 8) == 0);
  REQUIRE(size >= 404 && opaque(big32(data + 400)) == (big32(data + 300) ^ 0x5a5a1234));
  BUG("magic-6");
}

// Records of a tag, a length and a body, which must come in order.
static void records(const uint8_t *data, size_t size) {
#define RECORD(tag, least)                                                                                   \
  do {                                                                                                       \
    REQUIRE(size >= 4 && opaque(big16(data)) == (tag));                                                      \
    const size_t length = big16(data + 2);                                                                   \
    REQUIRE(opaque(length) >= (least));                                                                      \
    REQUIRE(length <= size - 4);                                                                             \
    data += 4 + length, size -= 4 + length;                                                                  \
  } while (0)
  RECORD(0x4844, 8);
  RECORD(0x4e4d, 3);
  BUG("records-2");
  RECORD(0x5442, 40);
  RECORD(0x4958, 16);
  BUG("records-4");
  RECORD(0x4454, 100);
  RECORD(0x4b59, 32);
  RECORD(0x5347, 64);
  RECORD(0x454e, 1);
  BUG("records-8");
}

// A machine whose progress shows only in how often one edge is taken. A wrong command resets it.
static void machine(const uint8_t *data, size_t size) {
  static const uint8_t next[] = {3, 1, 6, 2, 7, 0, 5, 5, 4, 1, 7, 3, 0, 6, 2, 4};
  size_t state = 0;
  for (size_t i = 0; i < size && i < 64; i++) {
    if (opaque(data[i] % 8) != next[state]) {
      state = opaque(0);
      continue;
    }
    state++;
    if (state == 6)
      BUG("machine-6");
    if (state == 10)
      BUG("machine-10");
    if (state == sizeof next) {
      BUG("machine-16");
      return;
    }
  }
}

// Fields that are unpacked, parsed or summed before they are compared.
static void computed(const uint8_t *data, size_t size) {
  REQUIRE(size >= 4 && opaque((big32(data) >> 5) & 0xfffff) == 0x9b2e7);
  BUG("computed-1");
  REQUIRE(size >= 11);
  uint32_t number = 0;
  for (size_t i = 4; i < 11 && data[i] >= '0' && data[i] <= '9'; i++)
    number = number * 10 + (data[i] - '0');
  REQUIRE(opaque(number) == 8141593);
  BUG("computed-2");
  REQUIRE(size >= 28);
  uint32_t sum = 0;
  for (size_t i = 12; i < 28; i += 2)
    sum += big16(data + i);
  REQUIRE(opaque(sum) == 400000);
  BUG("computed-3");
}

static bool accept(const uint8_t **data, const uint8_t *end, const char *word) {
  const size_t length = strlen(word);
  if ((size_t)(end - *data) < length || memcmp(*data, word, length) != 0)
    return false;
  *data += length;
  return true;
}

// The depth of an expression such as `not(max(nil,neg(nil)))`, or 0 if it is malformed.
// NOLINTNEXTLINE(misc-no-recursion): it is bounded by `room`.
static int expression(const uint8_t **data, const uint8_t *end, int room) {
  if (accept(data, end, "nil"))
    return 1;
  const bool binary = accept(data, end, "max(");
  if (room == 0 || !(binary || accept(data, end, "not(") || accept(data, end, "neg(")))
    return 0;
  const int left = expression(data, end, room - 1);
  if (left == 0 || (binary && !accept(data, end, ",")))
    return 0;
  const int right = binary ? expression(data, end, room - 1) : left;
  if (right == 0 || !accept(data, end, ")"))
    return 0;
  return 1 + (left > right ? left : right);
}

static void nesting(const uint8_t *data, size_t size) {
  const int depth = expression(&data, data + size, 100);
  if (depth >= 3)
    BUG("nesting-3");
  if (depth >= 8)
    BUG("nesting-8");
  if (depth >= 24)
    BUG("nesting-24");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static void (*const kinds[])(const uint8_t *, size_t) = {bytes, magic, records, machine, computed, nesting};
  if (size > 0)
    kinds[data[0] % (sizeof kinds / sizeof *kinds)](data + 1, size - 1);
  return 0;
}
