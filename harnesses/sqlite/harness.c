// Runs the input as SQL on a fresh in-memory database.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "sqlite3.h"

enum {
  MAX_HEAP = 16 << 20,
  MAX_VALUE_LENGTH = 10000,
  STEPS_PER_TICK = 100, // instructions of the virtual machine
  MAX_TICKS = 1000,
};

static int refuse_open(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *out_flags) {
  file->pMethods = NULL;
  return SQLITE_CANTOPEN;
}

static int refuse_path(sqlite3_vfs *vfs, const char *name, int size, char *out) { return SQLITE_CANTOPEN; }

static int fixed_randomness(sqlite3_vfs *vfs, int size, char *out) {
  memset(out, 0, size);
  return size;
}

static int fixed_time(sqlite3_vfs *vfs, double *julian_day) {
  *julian_day = 2460000.5;
  return SQLITE_OK;
}

// The only operating system that SQLite sees: no files, a stopped clock and no entropy.
static sqlite3_vfs sealed_vfs = {
    .iVersion = 1,
    .szOsFile = sizeof(sqlite3_file),
    .mxPathname = 512,
    .zName = "sealed",
    .xOpen = refuse_open,
    .xFullPathname = refuse_path,
    .xRandomness = fixed_randomness,
    .xCurrentTime = fixed_time,
};

// VACUUM attaches its destination, so this refuses it too.
static int authorize(void *unused, int action, const char *a, const char *b, const char *db, const char *by) {
  return action == SQLITE_ATTACH || action == SQLITE_PRAGMA ? SQLITE_DENY : SQLITE_OK;
}

static int out_of_ticks(void *ticks) { return ++*(int *)ticks > MAX_TICKS; }

static void read_row(sqlite3_stmt *statement) {
  for (int column = 0; column < sqlite3_column_count(statement); column++)
    sqlite3_column_text(statement, column);
}

// Goes on after a statement that fails, as an interactive shell does.
static void run_script(sqlite3 *db, const char *sql) {
  int ticks = 0;
  sqlite3_progress_handler(db, STEPS_PER_TICK, out_of_ticks, &ticks);
  while (sql && *sql && !out_of_ticks(&ticks)) {
    sqlite3_stmt *statement;
    const char *rest;
    if (sqlite3_prepare_v2(db, sql, -1, &statement, &rest) != SQLITE_OK) {
      rest = strchr(sql, ';');
      sql = rest ? rest + 1 : NULL;
      continue;
    }
    while (statement && sqlite3_step(statement) == SQLITE_ROW && !out_of_ticks(&ticks))
      read_row(statement);
    sqlite3_finalize(statement);
    sql = rest;
  }
  sqlite3_progress_handler(db, 0, NULL, NULL);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  if (sqlite3_initialize() != SQLITE_OK)
    abort();
  for (sqlite3_vfs *vfs; (vfs = sqlite3_vfs_find(NULL));)
    sqlite3_vfs_unregister(vfs);
  sqlite3_vfs_register(&sealed_vfs, 1);
#if SQLITE_VERSION_NUMBER >= 3031000
  sqlite3_hard_heap_limit64(MAX_HEAP);
#endif
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  sqlite3_randomness(0, NULL); // restarts the generator
  sqlite3 *db;
  if (sqlite3_open_v2(":memory:", &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, NULL) != SQLITE_OK)
    abort();
  sqlite3_set_authorizer(db, authorize, NULL);
#ifdef SQLITE_DBCONFIG_DEFENSIVE
  sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
#endif
  sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_FKEY, 1, NULL);
  sqlite3_limit(db, SQLITE_LIMIT_ATTACHED, 0);
  sqlite3_limit(db, SQLITE_LIMIT_LENGTH, MAX_VALUE_LENGTH);
  sqlite3_limit(db, SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 100);
  sqlite3_limit(db, SQLITE_LIMIT_EXPR_DEPTH, 100);
  sqlite3_limit(db, SQLITE_LIMIT_VDBE_OP, 25000);

  char *sql = strndup(size ? (const char *)data : "", size);
  run_script(db, sql);
  free(sql);
  if (sqlite3_close(db) != SQLITE_OK)
    abort();
  return 0;
}
