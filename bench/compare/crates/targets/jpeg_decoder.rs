//! Decodes the input as a JPEG image, unless its header asks for a large one.
#![no_main]

const MAX_PIXELS: usize = 1 << 18;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut decoder = jpeg_decoder::Decoder::new(data);
    let info = decoder.read_info().ok().and_then(|()| decoder.info());
    if info.is_some_and(|info| usize::from(info.width) * usize::from(info.height) <= MAX_PIXELS) {
        _ = decoder.decode();
    }
});
