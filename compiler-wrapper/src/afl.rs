//! What `afl-clang-fast` gives a project: its macros, as calls into the shim, and its variables for sanitizers.

use std::ffi::OsString;

/// The macro by which code leaves out checksums and randomness for a fuzzer.
pub(crate) const BUILD_MODE: &str = "FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION";

/// Each variable that has an effect, and the flags that it stands for.
const VARIABLES: [(&str, &str); 8] = [
    ("AFL_USE_ASAN", "-U_FORTIFY_SOURCE -fsanitize=address"),
    ("AFL_USE_MSAN", "-U_FORTIFY_SOURCE -fsanitize=memory"),
    ("AFL_USE_UBSAN", "-fsanitize=undefined"),
    ("AFL_USE_TSAN", "-fsanitize=thread"),
    ("AFL_USE_LSAN", "-fsanitize=leak"),
    ("AFL_USE_CFISAN", "-flto -fvisibility=hidden -fsanitize=cfi"),
    ("AFL_HARDEN", "-fstack-protector-all"),
    (QUIET, ""),
];
const QUIET: &str = "AFL_QUIET";

/// What the `AFL_*` variables ask for.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Variables {
    /// The flags to put before the user's.
    pub flags: Vec<&'static str>,
    /// The variables to warn of, because they have no effect.
    pub ignored: Vec<String>,
}

impl Variables {
    pub(crate) fn of(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let set = environment.into_iter().filter(|(_, value)| !value.is_empty());
        let mut names: Vec<String> = set.map(|(name, _)| name.to_string_lossy().into()).collect();
        let has = |name: &str| names.iter().any(|set| set == name);
        let flags =
            VARIABLES.iter().filter(|(name, _)| has(name)).flat_map(|(_, flags)| flags.split_whitespace());
        let flags = flags.collect();
        let is_quiet = has(QUIET);
        names.retain(|name| {
            !is_quiet && name.starts_with("AFL_") && VARIABLES.iter().all(|(known, _)| known != name)
        });
        names.sort();
        Self { flags, ignored: names }
    }
}

/// An expression that calls `symbol`, declared on the spot so that it needs no header and works in C++.
fn call(result: &str, symbol: &str, parameter: &str, argument: &str) -> String {
    format!(
        "__extension__({{ {result} {symbol}_({parameter}) __asm__(\"{symbol}\"); {symbol}_({argument}); }})"
    )
}

/// The `-D` flags for AFL++'s macros.
pub(crate) fn definitions() -> Vec<String> {
    let mark = |section| {
        format!(r#"static const char __{section} __attribute__((used, retain, section("{section}"))) = 1"#)
    };
    let start = call("void", "__kraken_start", "void", "");
    let mut definitions = vec![
        "__AFL_COMPILER=1".into(),
        "__AFL_HAVE_MANUAL_CONTROL=1".into(),
        format!("__AFL_INIT()=do {{ {}; {start}; }} while (0)", mark("kraken_deferred")),
        format!("__AFL_LOOP(limit)={}", call("int", "__kraken_loop", "unsigned", "limit")),
        "__AFL_FUZZ_INIT()=struct __kraken_unused;".into(),
        format!("__AFL_FUZZ_TESTCASE_BUF={}", call("unsigned char *", "__kraken_input", "void", "")),
        format!("__AFL_FUZZ_TESTCASE_LEN={}", call("unsigned", "__kraken_input_len", "void", "")),
        "__AFL_COVERAGE()=struct __kraken_unused;".into(),
        format!("__AFL_COVERAGE_START_OFF()={};", mark("kraken_starts_off")),
    ];
    // The order is that of `enum kraken_request` in the shim.
    let requests = [
        "COVERAGE_ON",
        "COVERAGE_OFF",
        "COVERAGE_DISCARD",
        "COVERAGE_SKIP",
        "LEAK_CHECK",
        "LSAN_ON",
        "LSAN_OFF",
    ];
    for (number, name) in requests.iter().enumerate() {
        // A block needs no semicolon after it, and AFL++'s macros for leaks are often written without one.
        let request = call("void", "__kraken_request", "int", &number.to_string());
        let body = if name.starts_with("COVERAGE") { request } else { format!("{{ {request}; }}") };
        definitions.push(format!("__AFL_{name}()={body}"));
    }
    definitions.into_iter().map(|definition| format!("-D{definition}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_gives_flags_or_is_named() {
        for (set, flags, ignored) in [
            ("PATH=/bin", "", ""),
            ("AFL_USE_UBSAN=1 AFL_USE_TSAN=1", "-fsanitize=undefined -fsanitize=thread", ""),
            ("AFL_USE_ASAN=", "", ""),
            ("AFL_LLVM_LAF_ALL=1 AFL_CC=gcc AFL_USE_LSAN=1", "-fsanitize=leak", "AFL_CC AFL_LLVM_LAF_ALL"),
            ("AFL_LLVM_LAF_ALL=1 AFL_QUIET=1", "", ""),
        ] {
            let pairs = set.split(' ').map(|pair| pair.split_once('=').unwrap());
            let variables = Variables::of(pairs.map(|(name, value)| (name.into(), value.into())));
            assert_eq!(
                (&*variables.flags.join(" "), &*variables.ignored.join(" ")),
                (flags, ignored),
                "{set}"
            );
        }
    }
}
