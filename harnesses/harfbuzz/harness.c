// Loads the input as a font, shapes text with it, and asks for the glyphs' metrics and outlines.
#include <stddef.h>
#include <stdint.h>

#include "hb-ot.h"
#include "hb.h"

enum { MAX_FONT_SIZE = 1 << 20, TAIL_CHARACTERS = 16, MAX_GLYPHS = 8, MAX_AXES = 8 };

static void inspect_glyph(hb_font_t *font, hb_codepoint_t glyph) {
  hb_glyph_extents_t extents;
  char name[32];
  hb_font_get_glyph_extents(font, glyph, &extents);
  hb_font_get_glyph_name(font, glyph, name, sizeof name);
  hb_font_draw_glyph(font, glyph, hb_draw_funcs_get_empty(), NULL);
  hb_font_paint_glyph(font, glyph, hb_paint_funcs_get_empty(), NULL, 0, HB_COLOR(0, 0, 0, 255));
  hb_ot_math_get_glyph_italics_correction(font, glyph);
}

static void inspect_font(hb_font_t *font) {
  hb_face_t *face = hb_font_get_face(font);
  hb_font_extents_t extents;
  hb_position_t height;
  char name[32];
  unsigned length = sizeof name;
  hb_font_get_h_extents(font, &extents);
  hb_ot_metrics_get_position(font, HB_OT_METRICS_TAG_X_HEIGHT, &height);
  hb_ot_name_get_utf8(face, HB_OT_NAME_ID_FONT_FAMILY, HB_LANGUAGE_INVALID, &length, name);
  hb_ot_color_palette_get_count(face);
}

// Moves every variation axis off its default, so that deltas apply.
static void vary(hb_font_t *font) {
  int coordinates[MAX_AXES];
  unsigned axes = hb_ot_var_get_axis_count(hb_font_get_face(font));
  if (axes > MAX_AXES)
    axes = MAX_AXES;
  for (unsigned axis = 0; axis < axes; axis++)
    coordinates[axis] = axis % 2 ? -4096 : 8192;
  hb_font_set_var_coords_normalized(font, coordinates, axes);
}

// Consumes `text`.
static void shape(hb_font_t *font, hb_buffer_t *text) {
  hb_buffer_set_language(text, hb_language_from_string("en", -1));
  hb_buffer_guess_segment_properties(text);
  hb_shape(font, text, NULL, 0);
  unsigned count;
  hb_glyph_info_t *glyphs = hb_buffer_get_glyph_infos(text, &count);
  for (unsigned i = 0; i < count && i < MAX_GLYPHS; i++)
    inspect_glyph(font, glyphs[i].codepoint);
  hb_buffer_destroy(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size > MAX_FONT_SIZE)
    return 0;
  hb_blob_t *blob = hb_blob_create((const char *)data, size, HB_MEMORY_MODE_READONLY, NULL, NULL);
  hb_face_t *face = hb_face_create(blob, 0);
  hb_font_t *font = hb_font_create(face);
  hb_font_set_scale(font, 1000, 1000);
  vary(font);
  inspect_font(font);

  hb_buffer_t *latin = hb_buffer_create();
  hb_buffer_add_utf8(latin, "AB fi 1/2", -1, 0, -1);
  shape(font, latin);

  // The input's last bytes double as UTF-16 text, which lets the fuzzer choose the script.
  uint16_t tail[TAIL_CHARACTERS];
  if (size >= sizeof tail) {
    const uint8_t *bytes = data + size - sizeof tail;
    for (size_t i = 0; i < TAIL_CHARACTERS; i++)
      tail[i] = bytes[2 * i] << 8 | bytes[2 * i + 1];
    hb_buffer_t *chosen = hb_buffer_create();
    hb_buffer_add_utf16(chosen, tail, TAIL_CHARACTERS, 0, -1);
    shape(font, chosen);
  }

  hb_font_destroy(font);
  hb_face_destroy(face);
  hb_blob_destroy(blob);
  return 0;
}
