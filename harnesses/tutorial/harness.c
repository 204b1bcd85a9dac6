#include "parser.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct note note = {0};
  note_parse(&note, data, size);
  return 0;
}
