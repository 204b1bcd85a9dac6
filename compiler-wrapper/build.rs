//! Builds what the wrapper carries inside it: the compiler plugin, the shim and the runtime archive.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use kraken_toolchain::{Toolchain, output_of};

const WATCHED: [&str; 9] = [
    "Cargo.lock",
    "Cargo.toml",
    "region-pass/src",
    "fuzzer/policy/src",
    "fuzzer/os/src",
    "fuzzer/components/src",
    "fuzzer/targets/src",
    "fuzzer/campaign/src",
    "fuzzer/runtime",
];

fn main() -> Result<()> {
    let root =
        PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").context("not run by cargo")?).with_file_name("");
    let out = PathBuf::from(env::var_os("OUT_DIR").context("not run by cargo")?);
    println!("cargo:rerun-if-env-changed=LLVM_CONFIG");
    WATCHED.iter().for_each(|path| println!("cargo:rerun-if-changed={}", root.join(path).display()));

    let toolchain = find_toolchain()?;
    println!("cargo:rustc-env=KRAKEN_LLVM_BIN={}", toolchain.bin.display());
    println!("cargo:rustc-env=KRAKEN_LLVM_VERSION={}", toolchain.check()?);
    std::thread::scope(|scope| {
        let plugin = scope.spawn(|| build_plugin(&toolchain, &root, &out));
        build_shim(&toolchain, &root, &out)?;
        build_runtime(&toolchain, &root, &out)?;
        plugin.join().expect("building the plugin panicked")
    })?;

    let mut hash = sha1_smol::Sha1::new();
    for name in [
        "plugin.so",
        "shim.o",
        "library-shim.o",
        "interceptors.o",
        "exceptions.o",
        "arguments.o",
        "gcc-hooks.a",
        "runtime.a",
    ] {
        hash.update(&fs::read(out.join(name))?);
    }
    println!("cargo:rustc-env=KRAKEN_ASSETS_HASH={}", &hash.digest().to_string()[..16]);
    Ok(())
}

fn find_toolchain() -> Result<Toolchain> {
    if let Some(config) = env::var_os("LLVM_CONFIG") {
        return Toolchain::of(&config).context("LLVM_CONFIG is wrong");
    }
    Toolchain::find().context("run ./x, or set LLVM_CONFIG")
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn c_files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(files_in(folder)?.into_iter().filter(|path| path.extension() == Some("c".as_ref())).collect())
}

/// Also lists the plugin's sources, from which the wrapper builds it for any other clang.
fn build_plugin(toolchain: &Toolchain, root: &Path, out: &Path) -> Result<()> {
    let mut sources = Vec::new();
    for path in files_in(&root.join("region-pass/src"))? {
        sources
            .push((path.file_name().unwrap_or_default().display().to_string(), fs::read_to_string(&path)?));
    }
    let listing = format!("// For {} in {:?}\n&{sources:?}", toolchain.check()?, toolchain.bin);
    if fs::read_to_string(out.join("plugin-sources.rs")).ok().as_ref() != Some(&listing) {
        fs::write(out.join("plugin.so"), toolchain.build_plugin(&sources)?)?;
        fs::write(out.join("plugin-sources.rs"), listing)?;
    }
    Ok(())
}

fn compile(toolchain: &Toolchain) -> Command {
    let mut command = toolchain.tool("clang");
    command.args(["-O2", "-fPIC", "-fno-builtin", "-fvisibility=hidden"]);
    command
}

/// One object, so that any use of it brings all its hooks, which override the sanitizers' weak ones.
fn build_shim(toolchain: &Toolchain, root: &Path, out: &Path) -> Result<()> {
    for (source, object) in [
        ("library/forwarders.c", "library-shim.o"),
        ("interceptors/interceptors.c", "interceptors.o"),
        ("exceptions/exceptions.c", "exceptions.o"),
        ("arguments/arguments.c", "arguments.o"),
        ("gcc/blocks.c", "gcc-blocks.o"),
        ("gcc/floats.c", "gcc-floats.o"),
    ] {
        let source = root.join("fuzzer/runtime/shim").join(source);
        output_of(compile(toolchain).args(["-c", "-o"]).arg(out.join(object)).arg(source))?;
    }
    output_of(
        toolchain
            .tool("llvm-ar")
            .args(["rcsD", "gcc-hooks.a", "gcc-blocks.o", "gcc-floats.o"])
            .current_dir(out),
    )?;
    let shim = root.join("fuzzer/runtime/shim");
    let sources = [c_files_in(&shim)?, c_files_in(&shim.join("rewind"))?].concat();
    output_of(compile(toolchain).args(["-r", "-nostdlib", "-o"]).arg(out.join("shim.o")).args(sources))
        .map(drop)
}

/// Stable cargo cannot depend on another package's static library, so this runs cargo again.
fn build_runtime(toolchain: &Toolchain, root: &Path, out: &Path) -> Result<()> {
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. One folder serves every profile, and clippy.
    let target = out.ancestors().nth(4).unwrap_or(out).join("embedded");
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| OsString::from("cargo")));
    cargo.args([
        "rustc",
        "--locked",
        "-p",
        "kraken-runtime",
        "--features=stock",
        "--crate-type",
        "staticlib",
        "--profile",
        "runtime",
    ]);
    cargo.arg("--target-dir").arg(&target).current_dir(root);
    output_of(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET"))?;

    pack_runtime(toolchain, &target.join("runtime/libkraken_runtime.a"), root, out)
}

/// Puts the engine in an archive with the C parts.
fn pack_runtime(toolchain: &Toolchain, library: &Path, root: &Path, out: &Path) -> Result<()> {
    let run = |command: &mut Command| output_of(command.current_dir(out));
    fs::write(out.join("engine.o"), toolchain.pack_engine(library)?)?;
    // The flag lets a cleanup in C run while a C++ exception passes.
    run(compile(toolchain)
        .args(["-c", "-fexceptions"])
        .args(c_files_in(&root.join("fuzzer/runtime/glue"))?))?;
    _ = fs::remove_file(out.join("runtime.a"));
    let members = [
        "main.o",
        "driver.o",
        "atheris.o",
        "allocator.o",
        "engine.o",
        "clock.o",
        "mutator.o",
        "sanitizer.o",
        "shim.o",
        "interceptors.o",
    ];
    run(toolchain.tool("llvm-ar").args(["rcsD", "runtime.a"]).args(members)).map(drop)
}
