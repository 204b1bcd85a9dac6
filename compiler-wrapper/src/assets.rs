//! The files that travel inside the wrapper, and the cache that clang reads them from.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kraken_os::files::user_temporary_folder;
use kraken_toolchain::Toolchain;

static PLUGIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));
static PLUGIN_SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/plugin-sources.rs"));
static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.o"));
static LIBRARY_SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library-shim.o"));
static INTERCEPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/interceptors.o"));
static EXCEPTIONS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/exceptions.o"));
static ARGUMENTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/arguments.o"));
static GCC_HOOKS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gcc-hooks.a"));
static RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.a"));

/// The version of clang that the embedded plugin was built for, and its first number.
pub(crate) const LLVM_VERSION: &str = env!("KRAKEN_LLVM_VERSION");

pub(crate) fn llvm_major() -> &'static str {
    LLVM_VERSION.split('.').next().unwrap_or_default()
}

/// That installation, if this machine has it.
pub(crate) fn default_toolchain() -> Option<Toolchain> {
    let toolchain = Toolchain { bin: env!("KRAKEN_LLVM_BIN").into() };
    let is_same = |version: String| version.split('.').next() == Some(llvm_major());
    let is_there = toolchain.bin.join(format!("clang-{}", llvm_major())).exists()
        || toolchain.version().is_ok_and(is_same);
    is_there.then_some(toolchain)
}

/// A plugin loads only into the clang that it was built for, so any other gets its own on first use.
pub(crate) fn plugin(toolchain: &Toolchain) -> Result<PathBuf> {
    if default_toolchain().is_some_and(|default| default.bin == toolchain.bin) {
        return cached("plugin.so", || Ok(PLUGIN));
    }
    cached(&format!("plugin-{}.so", stamp(&toolchain.bin.join("clang"))?), || {
        toolchain.build_plugin(PLUGIN_SOURCES)
    })
}

/// The user's own engine, from the static `library` that has it.
pub(crate) fn engine(toolchain: &Toolchain, library: &Path) -> Result<PathBuf> {
    ensure!(
        toolchain.bin.join("llvm-objcopy").exists(),
        "--kraken-engine needs llvm-objcopy: install llvm-{}",
        llvm_major()
    );
    let packed = stamp(library)
        .and_then(|stamp| cached(&format!("engine-{stamp}.o"), || toolchain.pack_engine(library)));
    packed.with_context(|| {
        format!("{} is not a static library with `kraken_runtime::engine!` in it", library.display())
    })
}

/// Changes when the file does.
fn stamp(file: &Path) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    (std::path::absolute(file)?, fs::metadata(file)?.modified()?).hash(&mut hasher);
    Ok(format!("{:016x}", hasher.finish()))
}

pub(crate) fn shim() -> Result<PathBuf> {
    cached("shim.o", || Ok(SHIM))
}

/// The stand-ins for `memcmp` and its kin. The engine's archive has them too.
pub(crate) fn interceptors() -> Result<PathBuf> {
    cached("interceptors.o", || Ok(INTERCEPTORS))
}

/// The hook that remembers where a C++ exception was thrown.
pub(crate) fn exceptions() -> Result<PathBuf> {
    cached("exceptions.o", || Ok(EXCEPTIONS))
}

/// The hooks by which a program's options are fuzzed.
pub(crate) fn arguments() -> Result<PathBuf> {
    cached("arguments.o", || Ok(ARGUMENTS))
}

/// The hooks of a shared library, which forward to the shim if the program has one.
pub(crate) fn library_shim() -> Result<PathBuf> {
    cached("library-shim.o", || Ok(LIBRARY_SHIM))
}

/// The hooks that only gcc's objects call. Each program and each library gets its own.
pub(crate) fn gcc_hooks() -> Result<PathBuf> {
    cached("gcc-hooks.a", || Ok(GCC_HOOKS))
}

/// Assembly that records these `words` about a build, as the plugin does in what clang compiles.
pub(crate) fn build_words(words: &[String]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    words.hash(&mut hasher);
    let strings = String::from_iter(words.iter().map(|word| format!(".asciz {word:?}\n")));
    let source = format!(".section .note.GNU-stack, \"\"\n.section .kraken_build, \"\"\n{strings}");
    cached(&format!("words-{:016x}.s", hasher.finish()), || Ok(source))
}

/// A linker script that exports the shim's hooks, for libraries that plain clang has linked.
pub(crate) fn exported_symbols() -> Result<PathBuf> {
    cached("exports.list", || Ok("{ __kraken_*; __sanitizer_cov_*; __sancov_lowest_stack; };\n"))
}

/// Under the name that OSS-Fuzz's older scripts ask for with `-lFuzzingEngine`.
pub(crate) fn runtime() -> Result<PathBuf> {
    cached("libFuzzingEngine.a", || Ok(RUNTIME))
}

/// The folder for this build of the wrapper alone, in the `cache` of some user.
fn own_folder(cache: &Path) -> PathBuf {
    cache.join("kraken").join(concat!(env!("CARGO_PKG_VERSION"), "-", env!("KRAKEN_ASSETS_HASH")))
}

/// Returns the folder that has the file `name`, or else one in which it can be made, with the lock on making it.
///
/// A container's user may have no home that can be written, and then gets a folder among the temporary files.
fn folder_for(name: &str) -> Result<(PathBuf, Option<File>)> {
    let open = |cache: PathBuf| {
        let folder = own_folder(&cache);
        let lock = (!folder.join(name).exists()).then(|| lock(&folder, name)).transpose();
        lock.map(|lock| (folder, lock))
    };
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let usual =
        chosen.or_else(|| Some(std::env::home_dir()?.join(".cache"))).filter(|path| path.is_absolute());
    let opened =
        usual.and_then(|cache| open(cache).ok()).map_or_else(|| user_temporary_folder().and_then(open), Ok);
    opened.context("cannot write to a cache: set XDG_CACHE_HOME to a folder for it")
}

/// The path of the file `name`. Of the wrappers that a parallel build starts at once, one makes it, and
/// it appears whole.
fn cached<T: AsRef<[u8]>>(name: &str, make: impl FnOnce() -> Result<T>) -> Result<PathBuf> {
    let (folder, _lock) = folder_for(name)?;
    let path = folder.join(name);
    if !path.exists() {
        let context =
            || format!("cannot write to {}: set XDG_CACHE_HOME to another folder", folder.display());
        let content = make()?;
        let mut draft = tempfile::NamedTempFile::new_in(&folder).with_context(context)?;
        draft.write_all(content.as_ref()).with_context(context)?;
        draft.persist(&path).with_context(context)?;
    }
    Ok(path)
}

fn lock(folder: &Path, name: &str) -> std::io::Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join(format!("{name}.lock")))?;
    lock.lock().map(|()| lock)
}
