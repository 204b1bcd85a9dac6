// A planted bug behind four tests, each of which is an edge.
#include <stdlib.h>

void parse(const unsigned char *data, size_t size) {
  if (size >= 4 && data[0] == 'a' && data[1] == 'n' && data[2] == 't' && data[3] == 's')
    abort();
}
