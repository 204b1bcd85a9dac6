//! What a clang command line asks for. The line itself reaches clang unchanged.

use std::collections::BTreeSet;
use std::ffi::OsString;

/// Response files may name each other, in a circle too.
const MAX_NESTING: usize = 16;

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
                // What follows is not a flag of the driver's, whatever it looks like.
                "-o" | "-Xlinker" | "-Xclang" | "-Xassembler" | "-Xpreprocessor" | "-mllvm" => {
                    _ = arguments.next()
                }
                name if name == "-lFuzzingEngine" || name.ends_with("libFuzzingEngine.a") => {
                    self.engine = true
                }
                _ => {}
            }
            if let Some(names) = argument.strip_prefix("-fsanitize=") {
                names.split(',').for_each(|name| self.switch_on(name));
            } else if let Some(names) = argument.strip_prefix("-fno-sanitize=") {
                names.split(',').for_each(|name| self.switch_off(name));
            } else if let Some(path) = argument.strip_prefix('@').filter(|_| depth < MAX_NESTING) {
                // Clang complains about a file that cannot be read.
                let text = std::fs::read(path).unwrap_or_default();
                self.read(shlex::split(&String::from_utf8_lossy(&text)).unwrap_or_default(), depth + 1);
            }
        }
    }

    fn switch_on(&mut self, name: &str) {
        self.for_libfuzzer |= name.starts_with("fuzzer");
        match name {
            "fuzzer" => (self.engine, self.uninstrumented) = (true, false),
            "fuzzer-no-link" => self.uninstrumented = false,
            _ => _ = self.sanitizers.insert(name.into()),
        }
    }

    fn switch_off(&mut self, name: &str) {
        match name {
            "fuzzer" => self.engine = false,
            "fuzzer-no-link" => self.uninstrumented = true,
            "all" => (self.engine, self.uninstrumented, self.sanitizers) = (false, true, BTreeSet::new()),
            _ => _ = self.sanitizers.remove(name),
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
