// SQLite with no limits, for harnesses/test to show that its hostile inputs work. Never fuzz this.
#include <stddef.h>
#include <stdint.h>

#include "sqlite3.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  sqlite3 *db;
  sqlite3_open(":memory:", &db);
  char *sql = sqlite3_mprintf("%.*s", (int)size, (const char *)data);
  sqlite3_exec(db, sql, NULL, NULL, NULL);
  sqlite3_free(sql);
  sqlite3_close(db);
  return 0;
}
