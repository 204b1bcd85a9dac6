//! Gives names and lines to the addresses in a target's reports.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use kraken_targets::Target;
use kraken_targets::crash_report::{Address, without_inlined_frames, without_samples};
use kraken_targets::languages::Language;
use kraken_targets::secrets::Secrets;
use kraken_workdir::{Frame, Site};

use super::module::{CodeLocation, Module};
use super::sources::Sources;

/// A target's output can name any number of modules and addresses, so the caches are emptied at these sizes.
const MAX_MODULES: usize = 256;
const MAX_LOCATIONS: usize = 1 << 16;

/// The symbols of a target and of its libraries, each read when it is first needed.
pub struct Symbols {
    /// The paths by which a report may name the target.
    aliases: Vec<PathBuf>,
    /// A path that leads to this build of the target, even if its file has been replaced.
    pinned: PathBuf,
    pub(super) language: Language,
    /// The values that are kept out of what the target has printed.
    pub secrets: Secrets,
    modules: HashMap<String, Option<Module>>,
    locations: HashMap<(String, u64), Vec<CodeLocation>>,
    sources: Sources,
}

impl std::fmt::Debug for Symbols {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Symbols").field("aliases", &self.aliases).finish_non_exhaustive()
    }
}

impl Symbols {
    /// Prepares to read the symbols of `target`.
    pub fn of(target: &Target) -> Self {
        let aliases = target.program().canonicalize().into_iter().chain([target.program().into()]).collect();
        Self {
            aliases,
            pinned: target.pinned.clone(),
            language: target.facts.language,
            secrets: Secrets::of(target),
            modules: HashMap::new(),
            locations: HashMap::new(),
            sources: Sources::default(),
        }
    }

    fn is_target(&self, path: &str) -> bool {
        self.aliases.iter().any(|alias| alias.to_string_lossy() == path)
    }

    /// The file of the module that a report calls `path`.
    fn file_of(&self, path: &str) -> PathBuf {
        if self.is_target(path) { self.pinned.clone() } else { path.into() }
    }

    /// The instrumented library or the script's module that has `location`, or else nothing.
    pub(super) fn library_of(&self, location: &CodeLocation) -> String {
        let path = match location.module.as_str() {
            "" if self.language.script_section.is_some() && !location.is_standard => &location.frame.file,
            module if location.is_instrumented == Some(true) && !self.is_target(module) => module,
            _ => return String::new(),
        };
        Path::new(path).canonicalize().unwrap_or(path.into()).display().to_string()
    }

    /// The site of `location`, which has its [lines](Self::add_line_info).
    pub(super) fn site_of(&mut self, location: &CodeLocation) -> Site {
        let CodeLocation { frame, module, site, size, column, .. } = location;
        let built = match module.as_str() {
            "" if self.language.script_section.is_some() => None,
            "" => Some(self.pinned.clone()),
            module => Some(self.file_of(module)),
        };
        let (text, nearby) = self.sources.lines_around(frame, built.as_deref(), self.language).unzip();
        Site {
            rank: site.clone(),
            shape: format!("{size} {column}"),
            text,
            nearby: nearby.unwrap_or_default(),
        }
    }

    /// See [`Module::functions`].
    pub(crate) fn functions_in(&mut self, module: &Path, hits: Option<&[u8]>) -> Vec<Frame> {
        self.module(&module.to_string_lossy()).map(|module| module.functions(hits)).unwrap_or_default()
    }

    pub(crate) fn module(&mut self, path: &str) -> Option<&mut Module> {
        if self.modules.len() >= MAX_MODULES {
            self.modules.clear();
        }
        let file = self.file_of(path);
        self.modules.entry(path.into()).or_insert_with(|| Module::open(&file)).as_mut()
    }

    /// The locations in `stack`, innermost first. A location in a module that cannot be read has only its offset.
    pub(super) fn locations(&mut self, stack: &[Address]) -> Vec<CodeLocation> {
        if self.locations.len() >= MAX_LOCATIONS {
            self.locations.clear();
        }
        let mut all = Vec::new();
        for &Address { module, offset } in stack {
            let key = (module.to_owned(), offset);
            if !self.locations.contains_key(&key) {
                let unknown = || {
                    vec![CodeLocation {
                        site: format!("{offset:#x}"),
                        start: offset,
                        ..CodeLocation::default()
                    }]
                };
                let locations =
                    self.module(module).map_or_else(unknown, |found| found.locations_at(module, offset));
                self.locations.insert(key.clone(), locations);
            }
            all.extend_from_slice(&self.locations[&key]);
        }
        all
    }

    /// See [`Module::site_at`].
    pub(super) fn site_in_target(&mut self, symbol: &str, offset: u64, line: u32) -> Option<String> {
        let path = self.aliases[0].to_string_lossy().into_owned();
        self.module(&path)?.site_at(symbol, offset, line)
    }

    /// See [`Module::add_line_info`].
    pub(super) fn add_line_info(&mut self, location: &mut CodeLocation) {
        if let Some(module) = self.module(&location.module) {
            module.add_line_info(location);
        }
    }

    /// Rewrites the stacks in `output` as a sanitizer would have symbolised them.
    pub fn symbolise(&mut self, output: &str) -> String {
        let mut text = String::new();
        let mut number = 0;
        for line in without_inlined_frames(&without_samples(output)) {
            let mut words = line.split_whitespace();
            let first = words.next().unwrap_or_default();
            let counter = words.next().unwrap_or_default();
            let third = words.next();
            let is_frame = first.starts_with('#') && third.is_some_and(|word| word.starts_with('('));
            let Some(address) = Address::in_line(line).filter(|_| is_frame || first == "SUMMARY:") else {
                text += &self.secrets.mask(line);
                continue;
            };
            // The program that runs a script has only the engine and a sanitizer.
            let is_engine = self.language.script_section.is_some() && self.is_target(address.module);
            if (is_engine || (self.language.is_hidden)(&address)) && is_frame && first != "#0" {
                continue;
            }
            let frames = self.module(address.module).map(|module| module.frames_at(address.offset));
            number = if first == "#0" { 0 } else { number };
            for frame in frames.unwrap_or_else(|| vec![Default::default()]) {
                let location =
                    frame.place().unwrap_or_else(|| format!("({}+{:#x})", address.module, address.offset));
                let function =
                    if frame.function.is_empty() { String::new() } else { format!(" in {}", frame.function) };
                if !is_frame {
                    _ = writeln!(
                        text,
                        "{} {location}{function}",
                        line.split(" (").next().unwrap_or_default()
                    );
                    break;
                }
                _ = writeln!(text, "    #{number} {counter}{function} {location}");
                number += 1;
            }
        }
        text
    }
}
