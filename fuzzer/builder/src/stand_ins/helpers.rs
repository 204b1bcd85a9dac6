//! The helpers of OSS-Fuzz's image that `kraken` itself stands in for, when it is called by their names.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use kraken_toolchain::{FLAG_SEPARATOR, PATH_FLAGS};

use crate::{go, python};

pub(super) const NAMES: [&str; 5] =
    ["compile_python_fuzzer", "go-fuzz", "go114-fuzz-build", "go-118-fuzz-build", "go-118-fuzz-build_v2"];

/// Makes an archive of a Go function.
#[derive(Debug, Parser)]
#[command(args_override_self = true)]
struct GoArchive {
    /// The function
    #[arg(long, default_value = "Fuzz")]
    func: String,
    /// Build tags
    #[arg(long)]
    tags: Option<String>,
    /// The archive
    #[arg(long = "o")]
    output: PathBuf,
    /// The package
    #[arg(default_value = ".")]
    package: String,
}

/// Go's flags have one dash, and clap's have two.
fn with_two_dashes(word: OsString) -> OsString {
    match word.to_str().and_then(|word| word.strip_prefix('-')) {
        Some(name) => format!("--{}", name.trim_start_matches('-')).into(),
        None => word,
    }
}

/// The folders that PyInstaller's `options` add to the path for imports. The others say what to bundle, and nothing is bundled here.
fn import_paths(options: &[OsString]) -> Vec<PathBuf> {
    let words =
        Vec::from_iter(options.iter().filter_map(|word| word.to_str()).flat_map(|word| word.splitn(2, '=')));
    let lists = words.windows(2).filter(|pair| ["--paths", "-p"].contains(&pair[0])).map(|pair| pair[1]);
    lists.flat_map(std::env::split_paths).collect()
}

/// Whether `script` lies in a folder that is gone after the build.
fn is_temporary(script: &Path) -> bool {
    let maps = std::env::var(PATH_FLAGS).unwrap_or_default();
    let copies = maps.split(FLAG_SEPARATOR).filter_map(|flag| Some(flag.split('=').nth(1)?.into()));
    copies.chain(std::env::var_os("WORK").map(PathBuf::from)).any(|folder| script.starts_with(folder))
}

/// `compile_python_fuzzer SCRIPT [OPTIONS]`.
fn compile_python(arguments: &[OsString]) -> Result<()> {
    let (script, options) = arguments.split_first().context("compile_python_fuzzer needs a script")?;
    let out = fs::canonicalize(std::env::var_os("OUT").context("OUT is not set")?)?;
    let mut script = fs::canonicalize(script).with_context(|| format!("cannot read {}", script.display()))?;
    if is_temporary(&script) {
        let (name, kept) = (script.file_name().unwrap_or_default(), out.join(".python"));
        let kept = kept.join(name).with_extension("");
        fs::create_dir_all(&kept)?;
        for entry in
            script.with_file_name("").read_dir()?.flatten().filter(|entry| python::is_script(&entry.path()))
        {
            fs::copy(entry.path(), kept.join(entry.file_name()))?;
        }
        script = kept.join(name);
    }
    let mut paths = import_paths(options);
    paths.extend(std::env::var_os("PYTHONPATH").iter().flat_map(std::env::split_paths));
    let import_paths = &Vec::from_iter(paths.iter().flat_map(fs::canonicalize));
    python::Recipe { sanitizer: None, folder: Some(&out), import_paths }.build(&script).map(drop)
}

/// Returns the work of a helper, if this process has the name of one.
pub fn help_if_asked() -> Option<impl FnOnce() -> Result<()>> {
    let words = Vec::from_iter(std::env::args_os());
    let name = NAMES.into_iter().find(|name| words.first().is_some_and(|first| first == name))?;
    Some(move || {
        if name == "compile_python_fuzzer" {
            return compile_python(&words[1..]);
        }
        let GoArchive { func, tags, output, package } =
            GoArchive::parse_from(words.into_iter().map(with_two_dashes));
        go::write_archive(&package, &func, name.starts_with("go-118"), tags.as_deref(), &output)
    })
}

#[test]
fn the_paths_for_imports_are_taken_from_the_options() {
    let options =
        "--add-data a:b --paths /x:/y --hidden-import=p --paths=/z -p w".split(' ').map(OsString::from);
    assert_eq!(import_paths(&Vec::from_iter(options)), ["/x", "/y", "/z", "w"].map(PathBuf::from));
}
