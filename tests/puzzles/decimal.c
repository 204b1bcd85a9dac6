// A number in decimal digits, which is scaled before it is compared.
// budget: 400000
#include "puzzle.h"

PUZZLE {
  if (size < 8)
    return 0;
  volatile uint32_t number = 0;
  for (int i = 0; i < 8; i++) {
    if (data[i] < '0' || data[i] > '9')
      return 0;
    number = number * 10 + 3 * (data[i] - '0');
  }
  if (number == 3 * 58203917)
    abort();
  return 0;
}
