//! AFL++'s macros for a deferred start and a persistent loop, as calls into the shim's fork server.

/// An expression that calls `symbol`, declared on the spot so that it needs no header and works in C++.
fn call(result: &str, symbol: &str, parameter: &str, argument: &str) -> String {
    format!(
        "__extension__({{ {result} {symbol}_({parameter}) __asm__(\"{symbol}\"); {symbol}_({argument}); }})"
    )
}

/// The `-D` flags.
pub(crate) fn definitions() -> [String; 7] {
    let mark =
        r#"static const char __kraken_mark __attribute__((used, retain, section("kraken_deferred"))) = 1"#;
    [
        "__AFL_COMPILER=1".into(),
        "__AFL_HAVE_MANUAL_CONTROL=1".into(),
        format!("__AFL_INIT()=do {{ {mark}; {}; }} while (0)", call("void", "__kraken_start", "void", "")),
        format!("__AFL_LOOP(limit)={}", call("int", "__kraken_loop", "unsigned", "limit")),
        "__AFL_FUZZ_INIT()=struct __kraken_unused;".into(),
        format!("__AFL_FUZZ_TESTCASE_BUF={}", call("unsigned char *", "__kraken_input", "void", "")),
        format!("__AFL_FUZZ_TESTCASE_LEN={}", call("unsigned", "__kraken_input_len", "void", "")),
    ]
    .map(|definition: String| format!("-D{definition}"))
}
