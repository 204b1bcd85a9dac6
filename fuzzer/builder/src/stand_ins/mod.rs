//! The programs that come first on a build script's `PATH`, in the place of those that would undo the instrumentation, and of
//! the helpers in OSS-Fuzz's image.

mod helpers;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub use helpers::help_if_asked;
use kraken_os::atomic_file::AtomicWriter;
use kraken_os::text::shell_word;

use crate::wrapper::{kraken_cc, plain_clang};

/// The names by which a Makefile may call a compiler, each with the one of ours that runs instead.
const COMPILERS: [(&str, &str); 6] = [
    ("cc", "kraken-cc"),
    ("gcc", "kraken-cc"),
    ("clang", "kraken-cc"),
    ("c++", "kraken-cxx"),
    ("g++", "kraken-cxx"),
    ("clang++", "kraken-cxx"),
];

/// A script that runs `ours`. If it is given the flag `exception`, it runs the machine's program called `name`.
fn redirection(name: &str, ours: &Path, exception: &str) -> String {
    let real =
        which::which(name).map(|real| format!("exec {} \"$@\"", shell_word(&real))).unwrap_or_default();
    format!(
        "#!/bin/sh\ncase \" $* \" in *' {exception} '*) {real} ;; esac\nexec {} \"$@\"\n",
        shell_word(ours)
    )
}

/// Writes them into `folder`, and returns the variables that a script needs to use them.
pub(crate) fn install(folder: &Path) -> Result<Vec<(&'static str, OsString)>> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let writer = AtomicWriter { folder: folder.into(), mode: 0o777 };
    let write = |name: &str, script: &str| writer.write(&folder.join(name), script.as_bytes());
    for (name, ours) in COMPILERS {
        // rustc links with this flag, and brings its own runtimes.
        write(name, &redirection(name, &kraken_cc()?.with_file_name(ours), "-nodefaultlibs"))?;
    }
    write("strip", &redirection("strip", "true".as_ref(), "-o"))?;
    let kraken = shell_word(&env::current_exe()?);
    write("cargo-fuzz", &include_str!("cargo-fuzz.sh").replace("@KRAKEN@", &kraken))?;
    let helper = include_str!("helper.sh")
        .replace("@KRAKEN@", &kraken)
        .replace("@CLANG@", &shell_word(&plain_clang()?));
    helpers::NAMES.iter().try_for_each(|name| write(name, &helper))?;
    for name in ["compile_go_fuzzer", "compile_native_go_fuzzer", "compile_native_go_fuzzer_v2"] {
        write(name, include_str!("compile-go.sh"))?;
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([PathBuf::from(folder)].into_iter().chain(env::split_paths(&path)))?;
    // The wrapper must not take a stand-in for a compiler that the user has named.
    let full_path = |variable| Some((variable, which::which(env::var_os(variable)?).ok()?.into()));
    Ok([("PATH", path)]
        .into_iter()
        .chain(["KRAKEN_CLANG", "KRAKEN_GCC"].into_iter().filter_map(full_path))
        .collect())
}
