// Gets a failure's report to Kraken, even if the target has sent its standard error elsewhere.
#define _GNU_SOURCE
#include "shim.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// It is out of the way of a target that closes or reuses low numbers.
enum { KEPT_DESCRIPTOR = 190 };

// A copy of the standard error that Kraken has given, and the file that this is.
static int kept = -1;
static struct stat kept_file;

// The plain system calls keep a sanitizer from judging our buffers.
static bool is_file(int descriptor, const struct stat *wanted) {
  struct stat file;
  return syscall(SYS_fstat, descriptor, &file) == 0 && file.st_dev == wanted->st_dev &&
         file.st_ino == wanted->st_ino;
}

void kraken_keep_stderr(void) {
  if (kept < 0 && syscall(SYS_fstat, STDERR_FILENO, &kept_file) == 0) {
    kept = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, KEPT_DESCRIPTOR);
    kraken_spare_descriptor(kept);
  }
}

int kraken_report_descriptor(void) {
  return kept >= 0 && !is_file(STDERR_FILENO, &kept_file) && is_file(kept, &kept_file) ? kept : STDERR_FILENO;
}

void kraken_report(const char *text) {
  size_t len = 0;
  while (text[len])
    len++;
  syscall(SYS_write, kraken_report_descriptor(), text, len);
}

void kraken_restore_stderr(void) {
  struct stat file;
  if (kraken_report_descriptor() == kept &&
      (syscall(SYS_fstat, STDERR_FILENO, &file) != 0 || S_ISCHR(file.st_mode)))
    dup2(kept, STDERR_FILENO);
}

// Every sanitizer calls this with each text that it has printed.
KRAKEN_EXPORT void __sanitizer_on_print(const char *text) {
  if (kraken_report_descriptor() == kept)
    kraken_report(text);
}
