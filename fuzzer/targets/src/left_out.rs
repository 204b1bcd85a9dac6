//! Names the harnesses, seeds and settings in a project's folder that no campaign would use.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use log::warn;
use walkdir::{DirEntry, WalkDir};

use crate::discovery::ProjectTarget;
use crate::oss_fuzz_files::OssFuzzFiles;
use crate::wrapper_script::{WrapperScript, is_named_as_program};
use crate::{Kind, target_file};

/// Harnesses are looked for down to this depth.
const MAX_DEPTH: usize = 4;
/// The search ends after this many files, since the folder may hold corpora.
const MAX_ENTRIES: usize = 200_000;

/// Whether a file or a folder of this `name` is meant to lie beside a target.
fn is_for_a_target(name: &str, is_folder: bool) -> bool {
    let name = name.to_lowercase();
    let is_archive = [".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz"].iter().any(|end| name.ends_with(end));
    if is_folder {
        name.ends_with("_seed_corpus")
    } else {
        is_archive && (name.contains("seed") || name.contains("corpus"))
            || name.ends_with(".dict")
            || name.ends_with(".options")
    }
}

/// The real paths of all that the `targets` use, and of what the user has `named`.
fn used(targets: &[ProjectTarget], named: &[OsString]) -> HashSet<PathBuf> {
    let mut paths = Vec::from_iter(named.iter().map(PathBuf::from));
    for ProjectTarget { builds, spec, .. } in targets {
        paths.extend(spec.seeds.iter().chain(&spec.dictionaries).map(PathBuf::from));
        for build in builds {
            let OssFuzzFiles { seeds, dictionary, .. } = OssFuzzFiles::of(&build.path).unwrap_or_default();
            let own = [build.path.clone(), build.path.with_added_extension("options")];
            let program = WrapperScript::at(&build.path).map(|wrapper| wrapper.program);
            paths.extend(own.into_iter().chain(program).chain(seeds).chain(dictionary));
        }
    }
    paths.iter().filter_map(|path| path.canonicalize().ok()).collect()
}

/// Warns of each thing in `folder` that none of its `targets` has, unless the user has `named` it.
pub fn warn_of_unused(folder: &Path, targets: &[ProjectTarget], named: &[OsString]) {
    let used = used(targets, named);
    let builds = targets.iter().flat_map(|target| &target.builds);
    let places: HashSet<&Path> = builds.filter_map(|build| build.path.parent()).collect();
    let is_harness = |entry: &DirEntry| {
        entry.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
            && target_file::intended_kind(entry.path()) == Some(Kind::Harness)
    };
    let entries = WalkDir::new(folder).min_depth(1).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| entry.file_name() != ".git").flatten().take(MAX_ENTRIES) {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
        let is_beside = entry.depth() == 1 || path.parent().is_some_and(|parent| places.contains(parent));
        if is_beside && is_for_a_target(&name, entry.file_type().is_dir()) {
            if path.canonicalize().is_ok_and(|real| !used.contains(&real)) {
                warn!(
                    "{} is not used: a target NAME takes NAME_seed_corpus.zip, NAME.dict and NAME.options from beside it",
                    path.display()
                );
            }
        } else if targets.iter().all(|target| target.name != name)
            && is_harness(&entry)
            && path.canonicalize().is_ok_and(|real| !used.contains(&real))
        {
            warn!(
                "the harness {} is left out, since it is hidden, lies over one folder down, or is in a folder of seeds. \
                 Move it, or give its `path` in kraken.toml",
                path.display()
            );
        } else if is_beside
            && is_named_as_program(path)
            && !is_harness(&entry)
            && path.canonicalize().is_ok_and(|real| !used.contains(&real))
            && WrapperScript::at(path).is_some()
        {
            warn!(
                "the script {} names a harness, but is left out. To make it a target, put LLVMFuzzerTestOneInput in a comment",
                path.display()
            );
        }
    }
}

#[test]
fn seeds_and_settings_are_known_by_their_names_however_those_are_typed() {
    for (name, is_folder, expected) in [
        ("a_seed_corpus.zip", false, true),
        ("A_Seeds.ZIP", false, true),
        ("a-corpus.tar.gz", false, true),
        ("a.Dict", false, true),
        ("a_seed_corpus", true, true),
        ("data.zip", false, false),
        ("seeds", true, false),
    ] {
        assert_eq!(is_for_a_target(name, is_folder), expected, "{name}");
    }
}
