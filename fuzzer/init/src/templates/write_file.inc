// Writes the input to a temporary file, and returns its path.
static const char *input_as_file(const uint8_t *data, size_t size) {
  static char path[4096];
  const char *folder = getenv("TMPDIR");
  snprintf(path, sizeof path, "%s/input-XXXXXX", folder ? folder : "/tmp");
  int file = mkstemp(path);
  if (file < 0) return NULL;
  ssize_t written = write(file, data, size);
  close(file);
  if (written == (ssize_t)size) return path;
  remove(path);
  return NULL;
}
