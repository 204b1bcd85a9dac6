//! Parses the input as a font, and asks for the outlines and metrics of its first glyphs.
#![no_main]

use ttf_parser::{GlyphId, OutlineBuilder};

struct Pen;

impl OutlineBuilder for Pen {
    fn move_to(&mut self, _: f32, _: f32) {}
    fn line_to(&mut self, _: f32, _: f32) {}
    fn quad_to(&mut self, _: f32, _: f32, _: f32, _: f32) {}
    fn curve_to(&mut self, _: f32, _: f32, _: f32, _: f32, _: f32, _: f32) {}
    fn close(&mut self) {}
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    #[cfg(feature = "current")]
    let font = ttf_parser::Face::parse(data, 0).ok();
    #[cfg(not(feature = "current"))]
    let font = ttf_parser::Font::from_data(data, 0);
    let Some(font) = font else { return };
    for character in ['A', '\u{4e00}', '\u{1f600}'] {
        _ = (font.glyph_index(character), font.glyph_variation_index(character, '\u{fe0f}'));
    }
    for glyph in (0..8).map(GlyphId) {
        _ = (font.outline_glyph(glyph, &mut Pen), font.glyph_bounding_box(glyph), font.glyph_name(glyph));
        _ = (font.glyph_hor_advance(glyph), font.glyph_hor_side_bearing(glyph));
    }
});
