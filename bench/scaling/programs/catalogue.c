// Has 262,144 features, and takes a few microseconds. An input's first four bytes choose one feature, among
// as many as FEATURES in the environment says. Seeded with one input for each, a corpus stays at that size.
#include "churn.h"

#include <stdlib.h>
#include <string.h>

static volatile uint32_t sink;
static uint32_t features;

// The empty assembly keeps the compiler from merging the cases.
#define CASE(number)                                                                                         \
  case (number):                                                                                             \
    __asm__ volatile("" : : "i"(number));                                                                    \
    break;
#define CASES4(first) CASE(first) CASE((first) + 1) CASE((first) + 2) CASE((first) + 3)
#define CASES16(first) CASES4(first) CASES4((first) + 4) CASES4((first) + 8) CASES4((first) + 12)
#define CASES64(first) CASES16(first) CASES16((first) + 16) CASES16((first) + 32) CASES16((first) + 48)
#define CASES256(first) CASES64(first) CASES64((first) + 64) CASES64((first) + 128) CASES64((first) + 192)

#define SHELF(name)                                                                                          \
  __attribute__((noinline)) static void shelf_##name(uint32_t edge) {                                        \
    switch (edge) { CASES256(0) default : break; }                                                           \
  }
#define EIGHT(each, row)                                                                                     \
  each(row##0) each(row##1) each(row##2) each(row##3) each(row##4) each(row##5) each(row##6) each(row##7)
#define ROWS(each, s) EIGHT(each, s##a) EIGHT(each, s##b) EIGHT(each, s##c) EIGHT(each, s##d)
#define ALL(each) ROWS(each, a) ROWS(each, b) ROWS(each, c) ROWS(each, d)
#define POINTER(name) shelf_##name,

ALL(SHELF)

int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  const char *number = getenv("FEATURES");
  features = number ? (uint32_t)strtoul(number, NULL, 10) : 1;
  return 0;
}

__attribute__((no_sanitize("coverage"))) int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static void (*const shelves[])(uint32_t) = {ALL(POINTER)};
  static const int hits[] = {1, 2, 3, 4, 8, 16, 32, 128};
  uint32_t feature = 0;
  memcpy(&feature, data, size < sizeof feature ? size : sizeof feature);
  feature %= features;
  for (int i = 0; i < hits[feature % 8]; i++)
    shelves[feature / 8 / 256](feature / 8 % 256);
  sink = (uint32_t)churn(size, 1000);
  return 0;
}
