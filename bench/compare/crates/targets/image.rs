//! Decodes an image in whichever format its first bytes name.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = image::load_from_memory(data);
});
