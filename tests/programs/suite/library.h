#include <stddef.h>
#include <stdint.h>

void read_record(const uint8_t *data, size_t size);
void write_record(size_t size);
