//! Reads a target's file without running it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::{Object, ObjectKind, ObjectSection, ObjectSymbol, ReadCache, ReadRef};

use crate::facts::{BuildFacts, GENERATED_SECTION, Script, features_file};
use crate::info::SECTIONS;
use crate::languages::{Language, go, python};
use crate::wrapper_script::{self, WrapperScript};
use crate::{Kind, Target};

fn open_file(path: &Path) -> Result<ReadCache<File>> {
    Ok(ReadCache::new(
        File::open(path).with_context(|| format!("cannot open the target {}", path.display()))?,
    ))
}

fn parse<'a>(path: &Path, file: &'a ReadCache<File>) -> Result<object::File<'a, &'a ReadCache<File>>> {
    object::File::parse(file).map_err(|_| {
        let name = path.display();
        if file.read_bytes_at(0, 512).is_ok_and(|head| has_text(head, "temporary wrapper script for")) {
            anyhow!(
                "{name} is a script that libtool has made, and the program is in the folder .libs beside it. \
                 Configure with --disable-shared, or name that program and set LD_LIBRARY_PATH"
            )
        } else if python::is_script(path) {
            anyhow!("{name} is a Python script: make a target of it with `kraken build`, and name that")
        } else if file.read_bytes_at(0, 2) == Ok(b"#!") {
            anyhow!("{name} is a script that names no harness in its folder, and not a compiled program")
        } else {
            anyhow!("{name} is not a compiled program")
        }
    })
}

/// Whether `bytes` hold `text` anywhere.
pub fn has_text(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

/// Whether the ELF file `path` has a section called `name` that is not empty.
pub fn has_section(path: &Path, name: &str) -> bool {
    sections(path, name).is_ok_and(|contents| !contents.is_empty())
}

/// The section that has words about a target's build, such as its sanitizers.
pub const BUILD_SECTION: &str = ".kraken_build";
/// The one of those that marks a target of `kraken build`.
pub const OSS_FUZZ: &str = "oss-fuzz";

/// The words that `kraken-cc` has recorded in the file, and the sanitizers whose runtimes it has.
fn build_words(path: &Path, language: Language) -> Result<BTreeSet<String>> {
    /// A symbol of each sanitizer's runtime. The compiler's own list lacks the code that `kraken-cc` only linked.
    const RUNTIMES: [(&str, &str); 3] =
        [("__asan_init", "address"), ("__msan_init", "memory"), ("__tsan_init", "thread")];
    let words = sections(path, BUILD_SECTION)?;
    let symbols = sections(path, language.symbol_section)?;
    let file = open_file(path)?;
    let elf = parse(path, &file)?;
    // Code that only asks whether a runtime is there, as the shim does, has a weak reference to its symbol.
    let absent: Vec<&str> = (elf.dynamic_symbols().chain(elf.symbols()))
        .filter(|symbol| symbol.is_weak() && symbol.is_undefined())
        .filter_map(|symbol| symbol.name().ok())
        .collect();
    let linked = RUNTIMES
        .iter()
        .filter(|(symbol, _)| has_text(&symbols, &format!("{symbol}\0")) && !absent.contains(symbol))
        .map(|runtime| runtime.1);
    let words = String::from_utf8_lossy(&words);
    Ok(words
        .split_terminator('\0')
        .filter(|word| !word.is_empty() && *word != "assert" && !word.starts_with('+'))
        .chain(linked)
        .map(String::from)
        .collect())
}

/// See [`BuildFacts::sanitizers`]. It is much quicker than [`open`].
pub(crate) fn sanitizers(path: &Path) -> Result<BTreeSet<String>> {
    let wrapper = WrapperScript::at(path);
    let path = wrapper.as_ref().map_or(path, |wrapper| &wrapper.program);
    Ok(build_words(path, Language::of(path))?.into_iter().filter(|word| word != OSS_FUZZ).collect())
}

/// Reads what the compiler and the linker have left in the file about its build.
fn facts(path: &Path) -> Result<BuildFacts> {
    let language = Language::of(path);
    let mut sanitizers = build_words(path, language)?;
    let is_for_oss_fuzz = sanitizers.remove(OSS_FUZZ);
    let file = open_file(path)?;
    let elf = parse(path, &file)?;
    let mut has_suppressions = false;
    let mut has_options = false;
    let mut has_leak_switch = false;
    for symbol in elf.dynamic_symbols() {
        let name = symbol.name().unwrap_or_default();
        // The runtimes have weak definitions of these, which return nothing.
        let is_targets = symbol.is_definition() && !symbol.is_weak();
        has_suppressions |= is_targets && name.ends_with("san_default_suppressions");
        has_options |= is_targets && name.ends_with("san_default_options");
        has_leak_switch |= is_targets && name == "__lsan_is_turned_off";
    }
    let constants = if has_options { sections(path, ".rodata")? } else { Vec::new() };
    Ok(BuildFacts {
        sanitizers,
        is_for_oss_fuzz,
        has_suppressions: has_suppressions || has_text(&constants, "suppressions="),
        may_ignore_leaks: has_leak_switch
            || ["detect_leaks=0", "detect_leaks=false"].iter().any(|option| has_text(&constants, option)),
        has_pc_guards: elf.section_by_name("__sancov_guards").is_some(),
        is_generated: elf.section_by_name(GENERATED_SECTION).is_some(),
        language,
        features: std::fs::read(features_file(path)).ok().and_then(|json| serde_json::from_slice(&json).ok()),
        script: language.script_section.and_then(|section| script_in(&sections(path, section).ok()?)),
        go: go::Origin::of(path),
        ..BuildFacts::default()
    })
}

/// Reads a `section` whose first two strings are the paths of an interpreter and of a script.
fn script_in(section: &[u8]) -> Option<Script> {
    let mut strings = str::from_utf8(section).ok()?.split('\0').filter(|string| !string.is_empty());
    Some(Script { interpreter: strings.next()?.into(), path: strings.next()?.into() })
}

/// The contents of all sections called `name` in the ELF file `path`.
pub fn sections(path: &Path, name: &str) -> Result<Vec<u8>> {
    Ok(sections_with_addresses(path, name)?.into_iter().flat_map(|(_, contents)| contents).collect())
}

/// The address and the contents of each section called `name` in the ELF file `path`.
pub fn sections_with_addresses(path: &Path, name: &str) -> Result<Vec<(u64, Vec<u8>)>> {
    let file = open_file(path)?;
    let elf = parse(path, &file)?;
    let mut contents = Vec::new();
    for section in elf.sections().filter(|section| section.name() == Ok(name)) {
        let data = section.data().with_context(|| format!("{} is damaged", path.display()))?;
        contents.push((section.address(), data.into()));
    }
    Ok(contents)
}

/// Says what the file at `path` is meant to be, even if it cannot be fuzzed: a harness that another compiler or another
/// release has built is still a harness. A damaged program is taken for one too, so that it is reported.
pub fn intended_kind(path: &Path) -> Option<Kind> {
    compiled_kind(path).or_else(|| wrapper_script::is_meant_as_target(path).then_some(Kind::Harness))
}

/// Like [`intended_kind`], but a script is nothing.
pub(crate) fn compiled_kind(path: &Path) -> Option<Kind> {
    let file = open_file(path).ok()?;
    let is_library = |name: &str| name.ends_with(".so") || name.contains(".so.");
    if is_library(&path.file_name()?.to_string_lossy()) || file.read_bytes_at(0, 4) != Ok(b"\x7fELF") {
        return None;
    }
    let Ok(elf) = parse(path, &file) else { return Some(Kind::Harness) };
    // A file of debugging symbols has the sections' names, and none of their contents.
    let has_code = elf.section_by_name(".text")?.file_range().is_some();
    let has_entry =
        || elf.symbol_by_name("LLVMFuzzerTestOneInput").is_some_and(|symbol| symbol.is_definition());
    let marked = SECTIONS.into_iter().find(|(section, ..)| elf.section_by_name(section).is_some());
    let kind = marked.map(|(_, kind, _)| kind).or_else(|| has_entry().then_some(Kind::Harness));
    kind.filter(|_| has_code && matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic))
}

/// Opens the target at `path`. It refuses a program that lacks this version's runtime or shim, since that could do
/// anything when it is started.
pub fn open(path: &Path) -> Result<Target> {
    if let Some(wrapper) = WrapperScript::at(path) {
        let mut target = open(&wrapper.program)?;
        target.file = std::path::absolute(path)?.into();
        target.facts.wrapper = Some(wrapper);
        return Ok(target);
    }
    let name = path.display();
    for (section, kind, expected) in SECTIONS {
        let protocol = sections(path, section)?;
        if !protocol.is_empty() {
            ensure!(protocol == expected, "{name} was built by another version of Kraken: build it again");
            let mut target = Target::new(path, kind)?;
            target.facts = facts(path)?;
            return Ok(target);
        }
    }
    bail!(
        "{name} is not a Kraken target: build it with kraken-cc, adding -fsanitize=fuzzer if it is a harness \
         that defines LLVMFuzzerTestOneInput"
    )
}
