// Only a value that is to be maximised shows the progress.
// budget: 1000000
#include "puzzle.h"

#include "../../include/kraken.h"

PUZZLE {
  if (size != SECRET_LEN)
    return 0;
  const unsigned len = secret_prefix(data);
  KRAKEN_MAXIMIZE(len);
  if (is_zero(len - SECRET_LEN))
    abort();
  return 0;
}
