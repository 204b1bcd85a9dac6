#include <cstddef>
#include <cstdint>
#include <vector>

extern "C" void consume(const uint8_t *data, size_t size);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::vector<uint8_t> copy(data, data + size);
  consume(copy.data(), copy.size());
  return 0;
}
