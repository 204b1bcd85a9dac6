//! Reads the Exif data of a JPEG or TIFF file.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = rexif::parse_buffer(data);
});
