//! The files that travel inside the wrapper, and the cache that clang reads them from.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::toolchain::Toolchain;

static PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));
static PLUGIN_SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/plugin-sources.rs"));
static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.o"));
static RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.a"));

/// The installation that the embedded plugin was built for.
pub(crate) fn default_toolchain() -> Toolchain {
    Toolchain { bin: env!("KRAKEN_LLVM_BIN").into() }
}

/// A plugin loads only into the clang that it was built for, so any other gets its own on first use.
pub(crate) fn plugin(toolchain: &Toolchain) -> Result<PathBuf> {
    if toolchain.bin == default_toolchain().bin {
        return cached("plugin.so", || Ok(PLUGIN));
    }
    let mut hasher = DefaultHasher::new();
    (&toolchain.bin, fs::metadata(toolchain.bin.join("clang"))?.modified()?).hash(&mut hasher);
    cached(&format!("plugin-{:016x}.so", hasher.finish()), || toolchain.build_plugin(PLUGIN_SOURCES))
}

pub(crate) fn shim() -> Result<PathBuf> {
    cached("shim.o", || Ok(SHIM))
}

/// Under the name that OSS-Fuzz's older scripts ask for with `-lFuzzingEngine`.
pub(crate) fn runtime() -> Result<PathBuf> {
    cached("libFuzzingEngine.a", || Ok(RUNTIME))
}

/// A folder for this build of the wrapper alone.
fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = chosen
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?;
    Ok(base.join("kraken").join(concat!(env!("CARGO_PKG_VERSION"), "-", env!("KRAKEN_ASSETS_HASH"))))
}

/// The path of the file `name`. Of the wrappers that a parallel build starts at once, one makes it, and
/// it appears whole.
fn cached<T: AsRef<[u8]>>(name: &str, make: impl FnOnce() -> Result<T>) -> Result<PathBuf> {
    let (folder, path) = cache().map(|folder| (folder.clone(), folder.join(name)))?;
    if !path.exists() {
        let context =
            || format!("cannot write to {}: set XDG_CACHE_HOME to another folder", folder.display());
        let _lock = lock(&folder, name).with_context(context)?;
        if !path.exists() {
            let (content, mut draft) =
                (make()?, tempfile::NamedTempFile::new_in(&folder).with_context(context)?);
            draft.write_all(content.as_ref()).with_context(context)?;
            draft.persist(&path).with_context(context)?;
        }
    }
    Ok(path)
}

fn lock(folder: &Path, name: &str) -> std::io::Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join(format!("{name}.lock")))?;
    lock.lock().map(|()| lock)
}
