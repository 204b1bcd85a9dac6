#include "library.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  read_record(data, size);
  return 0;
}
