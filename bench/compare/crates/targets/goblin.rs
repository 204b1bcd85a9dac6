//! Parses an ELF, Mach-O or PE file, or an archive.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    _ = goblin::Object::parse(data);
});
