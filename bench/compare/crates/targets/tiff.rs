//! Decodes the input as a TIFF image, unless its header asks for a large one.
#![no_main]

const MAX_PIXELS: u64 = 1 << 18;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(mut decoder) = tiff::decoder::Decoder::new(std::io::Cursor::new(data)) else { return };
    if decoder.dimensions().is_ok_and(|(width, height)| u64::from(width) * u64::from(height) <= MAX_PIXELS) {
        _ = decoder.read_image();
    }
});
