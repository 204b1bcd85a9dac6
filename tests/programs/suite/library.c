// A library with a bug for each sanitizer, and one that all of them see. No bug has an edge of its own: the
// record's second byte alone decides whether it fails.
#include "library.h"

#include <limits.h>
#include <stdlib.h>

#ifndef FIXED
#define FIXED 0
#endif

static volatile int sink;
static int *volatile slots[256];

__attribute__((noinline)) static void store(uint8_t index) {
  volatile char *table = malloc(250 + 6 * FIXED);
  table[index] = 1;
  free((void *)table);
}

__attribute__((noinline)) static void add(uint8_t amount) { sink = INT_MAX - 250 + amount; }

__attribute__((noinline)) static void load(uint8_t index) {
  volatile char *table = malloc(256);
  for (int i = 0; i < 250; i++)
    table[i] = 0;
  // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult)
  if (table[index] == 77)
    sink = 1;
  free((void *)table);
}

__attribute__((noinline)) static void follow(uint8_t index) {
  static int value;
  for (int i = 0; i < 250; i++)
    slots[i] = &value;
  sink = *slots[index];
}

void read_record(const uint8_t *data, size_t size) {
  if (size < 2)
    return;
  if (data[0] == 'S')
    store(data[1]);
  else if (data[0] == 'A')
    add(data[1]);
  else if (data[0] == 'L')
    load(data[1]);
  else if (data[0] == 'F')
    follow(data[1]);
}

void write_record(size_t size) {
  if (size > 3)
    sink = 2;
}
