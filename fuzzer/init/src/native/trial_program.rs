//! Compiles and links a trial program. One bad candidate, or one missing function, spoils only itself.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use kraken_os::text::shell_word;
use regex::Regex;

use super::{Library, source};
use crate::lab::Lab;

/// The mistakes in a candidate that C only warns of.
const STRICT: &str = "-Werror=incompatible-pointer-types -Werror=int-conversion -Werror=implicit-function-declaration -Werror=nonnull";

/// The source of a program that has these `candidates`. Those that are `refused` do nothing.
fn text(
    Library { headers, api, set_up, .. }: &Library,
    candidates: &[String],
    refused: &BTreeSet<usize>,
) -> String {
    let mut text = source::prelude(api, headers.language, &headers.spellings, |_| true, set_up);
    // Only the library's edges count.
    text += "#pragma clang attribute push(__attribute__((no_sanitize(\"coverage\"))), apply_to = function)\n";
    text += include_str!("../templates/trial.inc");
    for (index, candidate) in candidates.iter().enumerate() {
        let empty = format!("{} {{ return 0; }}\n", source::head(headers.language, Some(index)));
        text += &format!(
            "#line 1 \"candidate_{index}\"\n{}",
            if refused.contains(&index) { &empty } else { candidate }
        );
    }
    let names = String::from_iter((0..candidates.len()).map(|index| format!("candidate_{index}, ")));
    text += &format!("#line 1 \"table\"\nstatic KrakenCandidate *const kraken_candidates[] = {{{names}}};\n");
    let call = format!("kraken_run_candidate(kraken_candidates, {}, data, size)", candidates.len());
    text + &format!(
        "{} {{ return {call}; }}\n#pragma clang attribute pop\n",
        source::head(headers.language, None)
    )
}

/// Compiles the `candidates`, and returns the indices of those that have an error.
pub(super) fn compile(lab: &Lab, library: &Library, candidates: &[String]) -> Result<BTreeSet<usize>> {
    static ERROR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"candidate_(\d+):\d+:\d+: (error|note)").expect("the pattern is valid"));
    let Library { built, headers, .. } = library;
    let file = built.shell.work.join("trial").with_extension(headers.language.extension());
    let mut refused = BTreeSet::new();
    loop {
        std::fs::write(&file, text(library, candidates, &refused))?;
        let output = headers.flags.run(
            built,
            &file,
            &format!("{STRICT} -ferror-limit=0 -O0 -c -o \"$WORK/trial.o\""),
        )?;
        lab.check_for_stop()?;
        if output.is_success {
            return Ok(refused);
        }
        let earlier = refused.len();
        refused
            .extend(ERROR.captures_iter(&output.errors).filter_map(|error| error[1].parse::<usize>().ok()));
        ensure!(refused.len() > earlier, "cannot compile a trial of the harnesses: {}", output.cause());
    }
}

/// Links what [`compile`] has made, with the functions of these `symbols`, and returns the program's path.
pub(super) fn link<'a>(
    Library { built, link, .. }: &Library,
    symbols: impl Iterator<Item = &'a str>,
) -> Result<PathBuf> {
    static MISSING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"undefined (?:reference to `|symbol: )(\w+)").expect("the pattern is valid")
    });
    let program = built.shell.out.join("kraken-trial");
    let command = format!(
        "rm -f {0}; $CXX $CXXFLAGS \"$WORK/trial.o\" @\"$WORK/flags\" {1} $LIB_FUZZING_ENGINE -Wl,--no-demangle,-z,muldefs -o {0}",
        shell_word(&program),
        link.words
    );
    let mut flags = BTreeSet::from_iter(symbols.map(|symbol| format!("-Wl,-u,{symbol}\n")));
    loop {
        std::fs::write(built.shell.work.join("flags"), String::from_iter(flags.iter().map(String::as_str)))?;
        let output = built.shell.run(&command)?;
        if output.is_success {
            return Ok(program);
        }
        let earlier = flags.len();
        flags.extend(
            MISSING
                .captures_iter(&output.errors)
                .map(|missing| format!("-Wl,--defsym,{}=abort\n", &missing[1])),
        );
        ensure!(flags.len() > earlier, "cannot link a trial of the harnesses: {}", output.cause());
    }
}
