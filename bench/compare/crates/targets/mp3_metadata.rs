//! Reads the frames and tags of an MP3 file.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = mp3_metadata::read_from_slice(data);
});
