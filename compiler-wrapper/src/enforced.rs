//! What `kraken build` asks of every compilation, since a Makefile may ignore `$CFLAGS`.

use std::ffi::OsString;

use kraken_toolchain::{DEFAULT_FLAGS, FLAG_SEPARATOR, PATH_FLAGS};

use crate::intent::Intent;

/// These flags would remove the line numbers.
const STRIPPING: [&str; 6] = ["-g0", "-s", "-Wl,-s", "-Wl,-S", "-Wl,--strip-all", "-Wl,--strip-debug"];

/// The flags that `kraken build` has put into the environment.
#[derive(Debug)]
pub(crate) struct Enforced {
    /// A command that has none of `$CFLAGS` gets these.
    defaults: String,
    /// Every command gets these.
    paths: String,
}

impl Enforced {
    /// There are none outside `kraken build`.
    pub(crate) fn from_environment() -> Option<Self> {
        let defaults = std::env::var(DEFAULT_FLAGS).ok()?;
        Some(Self { defaults, paths: std::env::var(PATH_FLAGS).unwrap_or_default() })
    }

    /// Changes the user's `arguments`. Theirs come last, so a deliberate `-fno-sanitize` still holds.
    pub(crate) fn apply(&self, mut arguments: Vec<OsString>) -> Vec<OsString> {
        // Clang takes `-cc1` only in the first place.
        if arguments.first().is_none_or(|first| first.as_encoded_bytes().starts_with(b"-cc1")) {
            return arguments;
        }
        let defaults = if Intent::of(&arguments).for_oss_fuzz { "" } else { &self.defaults };
        let mut is_value = false;
        arguments.retain(|argument| {
            // A sanitizer's runtime cannot be linked statically.
            let is_dropped = STRIPPING.iter().any(|flag| argument == flag)
                || argument == "-static" && defaults.contains("-fsanitize=");
            std::mem::replace(&mut is_value, argument.as_encoded_bytes().starts_with(b"-X")) || !is_dropped
        });
        let flags =
            [defaults, &self.paths].into_iter().flat_map(|flags| flags.split_terminator(FLAG_SEPARATOR));
        let flags =
            ["--start-no-unused-arguments"].into_iter().chain(flags).chain(["--end-no-unused-arguments"]);
        flags.map(OsString::from).chain(arguments).collect()
    }
}

#[test]
fn the_defaults_reach_only_a_command_that_lacks_the_flags_and_nothing_is_stripped() {
    let enforced =
        Enforced { defaults: format!("-g{FLAG_SEPARATOR}-fsanitize=address"), paths: "-map".into() };
    for (line, expected) in [
        ("-O2 -g0 -c a.c", "-g -fsanitize=address -map -O2 -c a.c"),
        ("-static -s a.o -Xlinker -s", "-g -fsanitize=address -map a.o -Xlinker -s"),
        ("-DKRAKEN_OSS_FUZZ -static -Wl,-s a.c", "-map -DKRAKEN_OSS_FUZZ -static a.c"),
        ("-cc1 -s", "-cc1 -s"),
    ] {
        let mut words = enforced.apply(line.split(' ').map(OsString::from).collect());
        words.retain(|word| !word.to_string_lossy().ends_with("unused-arguments"));
        assert_eq!(words.join(" ".as_ref()), expected);
    }
}
