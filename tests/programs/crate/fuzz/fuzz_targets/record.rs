//! Two planted panics behind a typed input.

#![no_main]

use libfuzzer_sys::fuzz_target;

#[inline(never)]
fn note(text: &str) {
    std::hint::black_box(text.to_owned());
}

fuzz_target!(|record: (u32, u8, &[u8])| {
    let (tag, count, body) = record;
    if tag == 0x5eed_f00d {
        note("tagged");
        assert!(count != 77, "a forbidden count");
        std::hint::black_box(200 + count);
    } else if body.len() > 3 {
        note("long");
    } else {
        note("short");
    }
});
