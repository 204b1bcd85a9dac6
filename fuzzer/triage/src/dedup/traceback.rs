//! Turns a traceback into locations, like those of a native stack.

use kraken_targets::languages::Profile;
use kraken_targets::traceback::{Call, Traceback};
use kraken_workdir::Frame;
use kraken_workdir::source_paths::normalised;

use super::Symbols;
use super::module::CodeLocation;

/// The calls that are the target's own. If the harness itself has called the standard library, then that is the code under
/// test, so the innermost call stays too.
fn own_calls<'a>(calls: &'a [Call<'a>]) -> Vec<&'a Call<'a>> {
    let mut own = Vec::from_iter(calls.iter().filter(|call| !call.is_standard));
    if own.first().is_none_or(|call| own.len() == 1 || call.is_harness) {
        own.splice(..0, calls.first().filter(|call| call.is_standard));
    }
    own
}

impl Symbols {
    /// The target's own locations in `traceback`. Only the first `measured` get sites that outlast a move of their lines.
    pub(super) fn locations_in(&mut self, traceback: &Traceback, measured: usize) -> Vec<CodeLocation> {
        let Profile { unescape, site_in_source, .. } = traceback.language;
        let location = |(index, call): (usize, &Call)| {
            let frame = Frame {
                function: unescape(call.function),
                file: normalised(&unescape(call.file)),
                line: call.line,
            };
            let site = match call.code {
                _ if index >= measured => None,
                Some((symbol, offset)) => self.site_in_target(symbol, offset, call.line),
                None => site_in_source(frame.file.as_ref(), call.line),
            };
            let site = site.unwrap_or_else(|| format!("line {}", call.line));
            CodeLocation {
                frame,
                site,
                size: usize::MAX,
                is_standard: call.is_standard,
                ..CodeLocation::default()
            }
        };
        own_calls(&traceback.calls).into_iter().enumerate().map(location).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_library_counts_only_if_the_harness_has_called_it() {
        for (stack, expected) in [
            ("*decode *loads parse run", "parse run"),
            ("*decode *loads run", "*decode run"),
            (
                "*strings.Repeat p.parse p.FuzzParse main.LLVMFuzzerTestOneInput",
                "p.parse p.FuzzParse main.LLVMFuzzerTestOneInput",
            ),
            (
                "*gif.read *gif.Decode p.FuzzGif main.LLVMFuzzerTestOneInput",
                "*gif.read p.FuzzGif main.LLVMFuzzerTestOneInput",
            ),
            ("callback *sort run", "callback run"),
            ("*http.serve *http.loop", "*http.serve"),
            ("run", "run"),
        ] {
            let call = |function| Call {
                function,
                file: "",
                line: 1,
                code: None,
                is_standard: str::starts_with(function, '*'),
                is_harness: str::contains(function, "Fuzz"),
            };
            let calls = Vec::from_iter(stack.split(' ').map(call));
            assert_eq!(
                Vec::from_iter(own_calls(&calls).iter().map(|call| call.function)).join(" "),
                expected
            );
        }
    }
}
