// Returns a file that discards what is written to it.
static FILE *discarding_file(void) {
  static FILE *file;
  if (!file) file = fopen("/dev/null", "w");
  return file;
}
