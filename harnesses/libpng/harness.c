// Decodes the input as a PNG image, row by row, with transforms that the input chooses.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "png.h"

enum {
  MAX_SIDE = 4096,
  MAX_PIXELS = 1 << 18,
  MAX_ALLOCATION = 1 << 20,
  // The header's checksum selects the transforms. Unless checksums are checked, it can have any value.
  HEADER_CHECKSUM_OFFSET = 29,
};

struct decoder {
  const uint8_t *data;
  size_t left;
  png_bytep row;
};

static void read_bytes(png_structp png, png_bytep out, size_t count) {
  struct decoder *decoder = png_get_io_ptr(png);
  if (count > decoder->left)
    png_error(png, "end of input");
  memcpy(out, decoder->data, count);
  decoder->data += count;
  decoder->left -= count;
}

static void on_error(png_structp png, png_const_charp message) { png_longjmp(png, 1); }
static void on_warning(png_structp png, png_const_charp message) {}
static png_voidp allocate(png_structp png, size_t size) {
  return size > MAX_ALLOCATION ? NULL : malloc(size);
}
static void release(png_structp png, png_voidp block) { free(block); }

static void set_transforms(png_structp png, png_uint_32 choice) {
  static void (*const plain[])(png_structp) = {
      png_set_expand,      png_set_gray_to_rgb,   png_set_packing,   png_set_scale_16,
      png_set_strip_16,    png_set_packswap,      png_set_bgr,       png_set_swap,
      png_set_swap_alpha,  png_set_invert_alpha,  png_set_expand_16, png_set_invert_mono,
      png_set_strip_alpha, png_set_tRNS_to_alpha,
  };
  for (size_t i = 0; i < sizeof plain / sizeof *plain; i++, choice >>= 1)
    if (choice & 1)
      plain[i](png);
  if (choice & 1)
    png_set_gamma(png, 2.2, 0.7);
  if (choice & 2)
    png_set_add_alpha(png, 0xffff, PNG_FILLER_AFTER);
  if (choice & 4)
    png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, -1, -1);
  if (choice & 8)
    png_set_background(png, &(png_color_16){.red = 1, .gray = 1}, PNG_BACKGROUND_GAMMA_SCREEN, 0, 1.0);
}

// libpng's errors end here, so that the caller's variables stay valid.
static void decode(png_structp png, png_infop info, struct decoder *decoder, png_uint_32 transforms) {
  if (setjmp(png_jmpbuf(png)))
    return;
  png_set_read_fn(png, decoder, read_bytes);
#ifndef CHECK_CHECKSUMS
  png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
  png_set_option(png, PNG_IGNORE_ADLER32, PNG_OPTION_ON);
#endif
  png_set_user_limits(png, MAX_SIDE, MAX_SIDE);
  png_set_chunk_malloc_max(png, MAX_ALLOCATION);
  png_set_chunk_cache_max(png, 32);

  png_read_info(png, info);
  png_uint_32 height = png_get_image_height(png, info);
  if (png_get_image_width(png, info) * height > MAX_PIXELS)
    return;
  set_transforms(png, transforms);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);

  decoder->row = png_calloc(png, png_get_rowbytes(png, info));
  for (png_uint_32 row = 0; row < passes * height; row++)
    png_read_row(png, decoder->row, NULL);
  png_read_end(png, info);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < HEADER_CHECKSUM_OFFSET + 4)
    return 0;
  struct decoder decoder = {.data = data, .left = size};
  png_structp png =
      png_create_read_struct_2(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning, NULL, allocate, release);
  png_infop info = png_create_info_struct(png);
  if (!info)
    abort();
  decode(png, info, &decoder, png_get_uint_32(data + HEADER_CHECKSUM_OFFSET));
  png_free(png, decoder.row);
  png_destroy_read_struct(&png, &info, NULL);
  return 0;
}
