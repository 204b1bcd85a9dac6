// Opens the input as a font, and loads and renders some of its glyphs with each kind of hinting.
#include <stdint.h>
#include <stdlib.h>

#include <ft2build.h>
#include FT_FREETYPE_H
#include FT_MODULE_H
#include FT_MULTIPLE_MASTERS_H

enum { MAX_ALLOCATION = 16 << 20, MAX_GLYPHS = 12, MAX_CHARACTERS = 64, MAX_AXES = 8, PIXELS = 24 };

static void *allocate(FT_Memory memory, long size) { return size > MAX_ALLOCATION ? NULL : malloc(size); }
static void release(FT_Memory memory, void *block) { free(block); }
static void *resize(FT_Memory memory, long old_size, long size, void *block) {
  return size > MAX_ALLOCATION ? NULL : realloc(block, size);
}

// Moves every variation axis off its default, so that deltas apply.
static void vary(FT_Face face) {
  FT_MM_Var *variations;
  FT_Fixed coordinates[MAX_AXES];
  if (!FT_HAS_MULTIPLE_MASTERS(face) || FT_Get_MM_Var(face, &variations))
    return;
  FT_UInt axes = variations->num_axis < MAX_AXES ? variations->num_axis : MAX_AXES;
  for (FT_UInt axis = 0; axis < axes; axis++)
    coordinates[axis] = axis % 2 ? variations->axis[axis].minimum : variations->axis[axis].maximum;
  FT_Set_Var_Design_Coordinates(face, axes, coordinates);
  free(variations);
}

static void walk_character_maps(FT_Face face) {
  for (int map = 0; map < face->num_charmaps; map++) {
    FT_UInt glyph;
    FT_Set_Charmap(face, face->charmaps[map]);
    FT_ULong character = FT_Get_First_Char(face, &glyph);
    for (int count = 0; glyph && count < MAX_CHARACTERS; count++)
      character = FT_Get_Next_Char(face, character, &glyph);
  }
}

static void render_glyphs(FT_Face face) {
  static const FT_Int32 modes[] = {FT_LOAD_DEFAULT, FT_LOAD_FORCE_AUTOHINT, FT_LOAD_TARGET_MONO,
                                   FT_LOAD_NO_HINTING | FT_LOAD_COLOR};
  if (face->num_fixed_sizes ? FT_Select_Size(face, 0) : FT_Set_Pixel_Sizes(face, 0, PIXELS))
    return;
  for (FT_UInt glyph = 0; glyph < face->num_glyphs && glyph < MAX_GLYPHS; glyph++) {
    char name[32];
    FT_Vector kerning;
    FT_Load_Glyph(face, glyph, FT_LOAD_RENDER | modes[glyph % 4]);
    FT_Get_Glyph_Name(face, glyph, name, sizeof name);
    FT_Get_Kerning(face, glyph, glyph + 1, FT_KERNING_DEFAULT, &kerning);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static struct FT_MemoryRec_ memory = {NULL, allocate, release, resize};
  FT_Library library;
  FT_Face face;
  if (FT_New_Library(&memory, &library))
    abort();
  FT_Add_Default_Modules(library);
  if (!FT_New_Memory_Face(library, data, (FT_Long)size, 0, &face)) {
    FT_Get_Postscript_Name(face);
    vary(face);
    render_glyphs(face);
    walk_character_maps(face);
  }
  FT_Done_Library(library);
  return 0;
}
