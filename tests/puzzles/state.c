// Only a value that is a state shows the progress.
// budget: 2000000
#include "puzzle.h"

#include "../../include/kraken.h"

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  const unsigned len = secret_prefix(data);
  KRAKEN_STATE(len * 77 % 13);
  if (is_zero(len - SECRET_LEN))
    abort();
  return 0;
}
