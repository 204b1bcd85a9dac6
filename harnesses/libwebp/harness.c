// Decodes the input as a WebP image or animation, with options that its last bytes choose.
#include <stddef.h>
#include <stdint.h>

#include "webp/decode.h"
#include "webp/demux.h"

// An image of this size takes tens of milliseconds, so the harness has slow inputs but no hangs.
enum { MAX_PIXELS = 1 << 20, MAX_FRAMES = 4, OPTION_BYTES = 3, PIECES = 4 };

static void choose_options(WebPDecoderConfig *config, const uint8_t choice[OPTION_BYTES]) {
  WebPDecoderOptions *options = &config->options;
  config->output.colorspace = choice[0] % MODE_LAST;
  options->flip = choice[1] & 1;
  options->bypass_filtering = !!(choice[1] & 2);
  options->no_fancy_upsampling = !!(choice[1] & 4);
  options->dithering_strength = options->alpha_dithering_strength = choice[1] & 8 ? 50 : 0;
  options->use_cropping = !!(choice[1] & 16);
  options->crop_left = options->crop_top = 1;
  options->crop_width = config->input.width / 2;
  options->crop_height = config->input.height / 2;
  options->use_scaling = !!(choice[1] & 32);
  options->scaled_width = 1 + choice[2];
  options->scaled_height = 256 - choice[2];
}

static void decode_in_pieces(const uint8_t *data, size_t size, WebPDecoderConfig *config) {
  WebPIDecoder *decoder = WebPIDecode(NULL, 0, config);
  for (size_t piece = 0; decoder && piece < PIECES; piece++) {
    size_t start = size * piece / PIECES, end = size * (piece + 1) / PIECES;
    if (WebPIAppend(decoder, data + start, end - start) != VP8_STATUS_SUSPENDED)
      break;
  }
  WebPIDelete(decoder);
}

static void decode_animation(const uint8_t *data, size_t size) {
  WebPAnimDecoder *decoder = WebPAnimDecoderNew(&(WebPData){data, size}, NULL);
  uint8_t *pixels;
  int time;
  for (int frame = 0; decoder && frame < MAX_FRAMES; frame++)
    if (!WebPAnimDecoderGetNext(decoder, &pixels, &time))
      break;
  WebPAnimDecoderDelete(decoder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  WebPDecoderConfig config;
  if (size < OPTION_BYTES || !WebPInitDecoderConfig(&config) ||
      WebPGetFeatures(data, size, &config.input) != VP8_STATUS_OK ||
      (int64_t)config.input.width * config.input.height > MAX_PIXELS)
    return 0;
  const uint8_t *choice = data + size - OPTION_BYTES;
  choose_options(&config, choice);
  if (config.input.has_animation)
    decode_animation(data, size);
  else if (choice[1] & 64)
    decode_in_pieces(data, size, &config);
  else
    WebPDecode(data, size, &config);
  WebPFreeDecBuffer(&config.output);
  return 0;
}
