//! C and C++. Another language's profile has only what differs from this one.

use super::{Owner, PlainRun, Profile};

pub(super) const PROFILE: Profile = Profile {
    name: "C",
    extension: None,
    plain_commands,
    recognises: |_| false,
    symbol_section: ".dynstr",
    script_section: None,
    how_to_instrument: "compile its sources with kraken-cc too, not only link them",
    has_plugin: true,
    has_source_checksums: true,
    start_time: None,
    confined_variables: &[],
    value_variable: None,
    complete_seeds: |_, _| Ok(()),
    find_source: |_| None,
    report_mark: None,
    uncaught: |_, _| None,
    panic_place: |_| None,
    is_failed_allocation: |_| false,
    requested_stack: |_| None,
    is_sampled_line: |_| false,
    owner: |_, _, _| Owner::AsInC,
    is_hidden: |_| false,
    unescape: str::to_owned,
    site_in_source: |_, _| None,
};

fn plain_commands(
    PlainRun { name, sanitizers, flags, sources, build_script, is_program, arguments, .. }: &PlainRun,
) -> String {
    let with = |engine: &str| {
        let all = Vec::from_iter(
            [engine].into_iter().filter(|_| !is_program).chain(sanitizers.iter().map(String::as_str)),
        );
        let checks = if all.is_empty() {
            String::new()
        } else {
            format!(" -fsanitize={} -fno-sanitize-recover=all", all.join(","))
        };
        format!("-g {flags}{checks}")
    };
    if let Some([script, src]) = build_script {
        let flags = format!("{} -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION", with("fuzzer-no-link"));
        let sanitizer = sanitizers
            .first()
            .filter(|_| sanitizers.len() == 1)
            .map_or(if sanitizers.is_empty() { "none" } else { "undefined" }, String::as_str);
        return format!(
            "export CC=clang CXX=clang++ CFLAGS='{flags}'\n\
             export CXXFLAGS=$CFLAGS LIB_FUZZING_ENGINE=-fsanitize=fuzzer FUZZING_ENGINE=libfuzzer SANITIZER={sanitizer}\n\
             export SRC=$(realpath {src}) OUT=$(mktemp -d) WORK=$(mktemp -d)\n\
             bash -eu {script}\n\
             \"$OUT\"/{name} {arguments}"
        );
    }
    let is_c = |source: &String| source.trim_end_matches('\'').ends_with(".c");
    let compiler = if sources.iter().all(is_c) { "clang" } else { "clang++" };
    let source = |source: &String| {
        if compiler == "clang++" && is_c(source) { format!("-x c {source} -x none") } else { source.clone() }
    };
    let sources = if sources.is_empty() {
        "YOUR_SOURCES".into()
    } else {
        Vec::from_iter(sources.iter().map(source)).join(" ")
    };
    format!(
        "# Add the sources and the flags that your build has beside these, such as -I, -D and -l.\n{compiler} {} {sources} -o repro\n./repro {arguments}",
        with("fuzzer")
    )
}
