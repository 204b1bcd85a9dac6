//! Writes the file around a harness's function, and names it.

use std::collections::BTreeSet;

use heck::ToSnakeCase;
use kraken_targets::facts::GENERATED_SECTION;

use super::api::{Api, Form, Function};
use super::compiler::Language;
use super::headers::{STANDARD, includes};
use super::sequence::{Argument, Sequence};
use super::statements::function;

/// The functions that a harness has if it uses an argument.
const HELPERS: [(Argument, &str); 2] = [
    (Argument::Text, include_str!("../templates/copy_text.inc")),
    (Argument::Path, include_str!("../templates/write_file.inc")),
];

/// The first line of a harness's function, or of a `candidate` in a trial.
pub(super) fn head(language: Language, candidate: Option<usize>) -> String {
    let start = candidate.map_or(format!("{}int LLVMFuzzerTestOneInput", linkage(language)), |number| {
        format!("static int candidate_{number}")
    });
    format!("{start}(const uint8_t *data, size_t size)")
}

/// What a file of harnesses has before them: these `headers`, the helpers that are `needed`, and the calls that `set_up` the library.
pub(super) fn prelude(
    api: &Api,
    language: Language,
    headers: &[String],
    needed: impl Fn(&Argument) -> bool,
    set_up: &[usize],
) -> String {
    let mut text = String::from(STANDARD);
    text += if needed(&Argument::Path) { "#include <unistd.h>\n" } else { "" };
    text += if language == Language::Cxx { "\n#include <string>\n" } else { "" };
    text += &format!("\n{}\n", includes(headers));
    let opened = api.namespaces.iter().filter(|(_, header)| headers.contains(header)).map(|(name, _)| name);
    BTreeSet::from_iter(opened)
        .iter()
        .for_each(|namespace| text += &format!("using namespace {namespace};\n\n"));
    HELPERS.iter().filter(|helper| needed(&helper.0)).for_each(|helper| text += &format!("{}\n", helper.1));
    if !set_up.is_empty() {
        let calls =
            String::from_iter(set_up.iter().map(|&index| format!("  {}();\n", api.functions[index].name)));
        text += &format!(
            "{}int LLVMFuzzerInitialize(int *argc, char ***argv) {{\n  (void)argc, (void)argv;\n{calls}  return 0;\n}}\n\n",
            linkage(language)
        );
    }
    text
}

fn linkage(language: Language) -> &'static str {
    if language == Language::Cxx { "extern \"C\" " } else { "" }
}

/// The function of `sequence` that takes the input.
pub(super) fn entry_point<'a>(api: &'a Api, sequence: &Sequence) -> &'a Function {
    &api.functions[sequence.steps().find(|step| step.takes_input()).unwrap_or(&sequence.first).function]
}

/// The names of the functions that `sequence` calls.
pub(super) fn calls(api: &Api, sequence: &Sequence) -> String {
    Vec::from_iter(sequence.steps().map(|step| &*api.functions[step.function].name)).join(", ")
}

/// The name that the harness of `sequence` would like.
pub(super) fn name(api: &Api, sequence: &Sequence) -> String {
    let entry = entry_point(api, sequence);
    let class = if entry.form == Form::Method { &*entry.parameters[0].ty.pointee } else { "" };
    let words = format!("{} {}", class.rsplit("::").next().unwrap_or_default(), entry.name).to_snake_case();
    // A first word of one letter is a part of the next, as in `cJSON`.
    format!(
        "fuzz_{}",
        if words.find('_') == Some(1) && entry.name.find('_') != Some(1) {
            words.replacen('_', "", 1)
        } else {
            words
        }
    )
}

/// The whole file of a harness.
pub(super) fn harness(
    api: &Api,
    language: Language,
    headers: &[String],
    sequence: &Sequence,
    set_up: &[usize],
) -> String {
    format!(
        "// Fuzzes {}.\n{}\
         // `kraken init` has written this harness, and its findings say so. Remove this mark once you have checked the calls.\n\
         __attribute__((used, section(\"{GENERATED_SECTION}\"))) static const char generated = 1;\n\n{}",
        entry_point(api, sequence).full_name(),
        prelude(api, language, headers, |argument| sequence.has(argument), set_up),
        function(api, language, sequence, None)
    )
}
