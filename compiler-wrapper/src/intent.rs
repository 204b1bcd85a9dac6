//! What a clang command line asks for.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use crate::afl::BUILD_MODE;

/// Response files may name each other, in a circle too.
const MAX_NESTING: usize = 16;
/// The checks of ASan that have flags of their own.
const STACK_CHECKS: [&str; 2] = ["use-after-scope", "use-after-return"];

/// The choices on a command line that decide what the wrapper adds.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Intent {
    /// It stops before linking. Without such a flag only clang can tell, as it may have no input.
    pub stops_early: bool,
    /// If it links, the result is a shared library.
    pub shared: bool,
    /// If it links, the result is another object file.
    pub relocatable: bool,
    /// `-fsanitize=fuzzer` or the engine's archive: an executable gets the engine.
    pub engine: bool,
    /// `-fsanitize=fuzzer` or `=fuzzer-no-link`: the code is meant for libFuzzer, and not for AFL++.
    pub for_libfuzzer: bool,
    /// `-fno-sanitize=fuzzer-no-link` or `=all`: the code is to stay as it is.
    pub uninstrumented: bool,
    /// `-fomit-frame-pointer`.
    pub omits_frame_pointers: bool,
    /// Those other than the fuzzer.
    pub sanitizers: BTreeSet<String>,
    /// The checks that are taken out of a group, such as `alignment` out of `undefined`.
    pub excluded_checks: BTreeSet<String>,
    /// `-static` or `-static-pie`.
    pub is_static: bool,
    /// The flag that asks for another architecture than this machine's, such as `-m32`.
    pub foreign_architecture: Option<String>,
    /// The linker is gold.
    pub uses_gold: bool,
    /// The C++ library is not to be linked.
    pub omits_cxx_library: bool,
    /// Nor is the C library, unless the user names it.
    pub omits_c_library: bool,
    /// Nor are the files that start a program and call its `main`.
    pub omits_start_files: bool,
    /// The user defines or undefines the macro for a fuzzing build.
    pub sets_build_mode: bool,
    /// `NDEBUG` is defined.
    pub omits_assertions: bool,
    is_optimised: bool,
    omitted_stack_checks: BTreeSet<&'static str>,
    /// `kraken build` has chosen the flags, so the target is to be run with OSS-Fuzz's sanitizer options.
    pub for_oss_fuzz: bool,
    /// A build system is only testing the compiler, and may take any message for a failure.
    pub is_compiler_test: bool,
}

/// Removes a `--`, after which clang would take the wrapper's own flags for inputs.
pub(crate) fn without_end_of_options(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let Some(end) = arguments.iter().position(|argument| argument == "--") else { return arguments };
    arguments.remove(end);
    for input in &mut arguments[end..] {
        if input.len() > 1 && input.as_encoded_bytes().starts_with(b"-") {
            *input = Path::new(".").join(&input).into();
        }
    }
    arguments
}

/// The words in a response file or a configuration file. Clang complains about one that cannot be read.
pub(crate) fn words_in(path: &str) -> Vec<String> {
    shlex::split(&String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default())).unwrap_or_default()
}

impl Intent {
    pub(crate) fn of(arguments: &[OsString]) -> Self {
        let mut intent = Self::default();
        intent.read(arguments.iter().map(|argument| argument.to_string_lossy().into()).collect(), 0);
        intent
    }

    fn read(&mut self, arguments: Vec<String>, depth: usize) {
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "-c" | "-S" | "-E" | "-M" | "-MM" | "-fsyntax-only" => self.stops_early = true,
                "-shared" | "--shared" => self.shared = true,
                "-fomit-frame-pointer" => self.omits_frame_pointers = true,
                "-r" => self.relocatable = true,
                "-static" | "--static" | "-static-pie" => self.is_static = true,
                "-m32" | "-mx32" => self.foreign_architecture = Some(argument.clone()),
                "-m64" => _ = self.foreign_architecture.take_if(|flag| flag.starts_with("-m")),
                "-target" => self.set_target(&arguments.next().unwrap_or_default()),
                "-nostdlib++" => self.omits_cxx_library = true,
                "-nostdlib" | "-nodefaultlibs" | "-nostartfiles" => {
                    self.omits_cxx_library |= argument != "-nostartfiles";
                    self.omits_c_library |= argument != "-nostartfiles";
                    self.omits_start_files |= argument != "-nodefaultlibs";
                }
                "--config" => self.read_file(&arguments.next().unwrap_or_default(), depth),
                "-DKRAKEN_OSS_FUZZ" => self.for_oss_fuzz = true,
                // What follows is not a flag of the driver's, whatever it looks like.
                "-o" | "-Xlinker" | "-Xclang" | "-Xassembler" | "-Xpreprocessor" | "-mllvm" => {
                    _ = arguments.next()
                }
                name if name == "-lFuzzingEngine" || name.ends_with("libFuzzingEngine.a") => {
                    self.engine = true
                }
                _ => {}
            }
            self.sets_build_mode |= argument.contains(BUILD_MODE);
            if argument
                .split('=')
                .next()
                .is_some_and(|name| ["-DNDEBUG", "-UNDEBUG", "NDEBUG"].contains(&name))
            {
                self.omits_assertions = !argument.starts_with("-U");
            }
            if let Some(level) = argument.strip_prefix("-O") {
                self.is_optimised = level != "0";
            }
            for check in STACK_CHECKS
                .into_iter()
                .filter(|check| argument.contains(&format!("sanitize-address-{check}")))
            {
                let is_off = argument.starts_with("-fno-") || argument.ends_with("=never");
                _ = if is_off {
                    self.omitted_stack_checks.insert(check)
                } else {
                    self.omitted_stack_checks.remove(check)
                };
            }
            self.is_compiler_test |=
                ["conftest.", "cmTC_", "meson-private"].iter().any(|name| argument.contains(name));
            if let Some(triple) = argument.strip_prefix("--target=") {
                self.set_target(triple);
            } else if let Some(linker) =
                argument.strip_prefix("-fuse-ld=").or(argument.strip_prefix("--ld-path="))
            {
                self.uses_gold = linker.ends_with("gold");
            } else if let Some(names) = argument.strip_prefix("-fsanitize=") {
                names.split(',').for_each(|name| self.switch_on(name));
            } else if let Some(names) = argument.strip_prefix("-fno-sanitize=") {
                names.split(',').for_each(|name| self.switch_off(name));
            } else if let Some(path) = argument.strip_prefix('@').or(argument.strip_prefix("--config=")) {
                self.read_file(path, depth);
            }
        }
    }

    fn read_file(&mut self, path: &str, depth: usize) {
        if depth < MAX_NESTING {
            self.read(words_in(path), depth + 1);
        }
    }

    fn set_target(&mut self, triple: &str) {
        let architecture = triple.split('-').next().unwrap_or_default();
        let architecture = architecture.replace("amd64", "x86_64").replace("arm64", "aarch64");
        let is_foreign = !architecture.starts_with(std::env::consts::ARCH);
        self.foreign_architecture = is_foreign.then(|| format!("--target={triple}"));
    }

    /// The words that each object records about its build. `kraken` reads them from the linked target. One that begins with
    /// `+` is no sanitizer, but some bugs show only with it.
    pub(crate) fn build_words(&self) -> Vec<String> {
        let is_on =
            |check: &&str| self.sanitizers.contains("address") && !self.omitted_stack_checks.contains(check);
        let stack_checks = STACK_CHECKS.into_iter().filter(is_on);
        let excluded = self.excluded_checks.iter().map(|check| format!("no-{check}"));
        self.sanitizers
            .iter()
            .cloned()
            .chain(excluded)
            .chain((!self.omits_assertions).then(|| "assert".into()))
            .chain((!self.is_optimised).then(|| "+-O0".into()))
            .chain(stack_checks.map(|check| format!("+{check}")))
            .chain(self.for_oss_fuzz.then(|| "oss-fuzz".into()))
            .collect()
    }

    fn switch_on(&mut self, name: &str) {
        self.for_libfuzzer |= name.starts_with("fuzzer");
        match name {
            "fuzzer" => (self.engine, self.uninstrumented) = (true, false),
            "fuzzer-no-link" => self.uninstrumented = false,
            _ => {
                self.excluded_checks.remove(name);
                self.sanitizers.insert(name.into());
            }
        }
    }

    fn switch_off(&mut self, name: &str) {
        match name {
            "fuzzer" => self.engine = false,
            "fuzzer-no-link" => self.uninstrumented = true,
            "all" => (self.engine, self.uninstrumented, self.sanitizers) = (false, true, BTreeSet::new()),
            _ if self.sanitizers.remove(name) || self.sanitizers.is_empty() => {}
            _ => _ = self.excluded_checks.insert(name.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn intent(line: &str) -> Intent {
        Intent::of(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn the_fuzzer_sanitizer_or_its_archive_asks_for_the_engine() {
        assert!(intent("-fsanitize=address,fuzzer a.c").engine);
        assert!(intent("-fno-sanitize=all -fsanitize=fuzzer a.c").engine);
        assert!(intent("a.o -lFuzzingEngine").engine && intent("a.o /x/libFuzzingEngine.a").engine);
        assert!(!intent("-fsanitize=fuzzer-no-link a.c").engine);
        assert!(!intent("-fsanitize=fuzzer -fno-sanitize=fuzzer a.c").engine);
        assert!(intent("-fsanitize=fuzzer,address -fno-sanitize=address").sanitizers.is_empty());
    }

    #[test]
    fn the_build_words_name_the_checks_that_are_on() {
        for (line, words) in [
            ("-fsanitize=fuzzer a.c", "assert +-O0"),
            ("-O2 -DNDEBUG -fsanitize=undefined,address -fno-sanitize=address", "undefined"),
            ("-O1 -fsanitize=undefined -fno-sanitize=shift", "undefined no-shift assert"),
            (
                "-O1 -fsanitize=address -fsanitize-address-use-after-return=never",
                "address assert +use-after-scope",
            ),
            ("-O1 -fno-sanitize=shift -fsanitize=undefined -DKRAKEN_OSS_FUZZ", "undefined assert oss-fuzz"),
        ] {
            assert_eq!(intent(line).build_words().join(" "), words, "{line}");
        }
    }

    #[test]
    fn the_last_choice_of_an_architecture_counts() {
        let native = format!("--target={}-pc-linux-gnu", std::env::consts::ARCH);
        for (line, foreign) in [
            ("-m32", Some("-m32")),
            ("-m32 -m64", None),
            ("-target mips-linux-gnu -m64", Some("--target=mips-linux-gnu")),
            (&native, None),
        ] {
            assert_eq!(intent(line).foreign_architecture.as_deref(), foreign, "{line}");
        }
    }

    #[test]
    fn inputs_stay_inputs_without_the_end_of_options() {
        let line = ["-c", "--", "a.c", "-b.c", "-", "--"].map(OsString::from);
        assert_eq!(without_end_of_options(line.into()), ["-c", "a.c", "./-b.c", "-", "./--"]);
    }

    #[test]
    fn the_value_of_an_option_is_not_a_flag() {
        assert!(intent("-M a.c").stops_early);
        assert_eq!(intent("-MD -o -c -Xlinker -E -Xlinker -r a.c"), Intent::default());
    }

    #[test]
    fn response_files_are_read_even_in_a_circle() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let reference = format!("@{}", file.path().display());
        std::fs::write(&file, format!("'-fsanitize=fuzzer'\n-shared \"a -c.c\" {reference}")).unwrap();
        assert_eq!(
            intent(&reference),
            Intent { engine: true, for_libfuzzer: true, shared: true, ..Intent::default() }
        );
    }
}
