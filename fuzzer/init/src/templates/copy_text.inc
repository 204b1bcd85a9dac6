// Returns a copy of the input that ends in a zero.
static char *input_as_text(const uint8_t *data, size_t size) {
  char *text = (char *)malloc(size + 1);
  memcpy(text, data, size);
  text[size] = '\0';
  return text;
}
