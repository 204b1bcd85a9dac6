//! One installation of clang and LLVM, and building the plugin for it. The build script uses this too.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

/// The oldest LLVM that the plugin builds against.
const OLDEST: u32 = 19;
/// The renaming that gives the engine the clock of `glue/clock.c`, which no target can replace.
const OWN_CLOCK: &str = "clock_gettime kraken_clock_gettime\n";
/// The tested versions first.
const CANDIDATES: [&str; 5] = ["clang-19", "clang-22", "clang-21", "clang-20", "clang"];
/// The symbols of an engine that the rest of a target sees. `glue/` gives them their public names.
const EXPORTS: [&str; 4] =
    ["_ZN6fuzzer10run_driverEv", "kraken_mutate", "kraken_allocation_limit", "kraken_check_allocation"];

/// The variable in which `kraken build` gives the wrapper the flags for a command that has none of `$CFLAGS`.
pub const DEFAULT_FLAGS: &str = "KRAKEN_DEFAULT_FLAGS";
/// The one for the flags that map the paths of a copy of the sources to those of the originals.
pub const PATH_FLAGS: &str = "KRAKEN_PATH_FLAGS";
/// This stands between the flags in both, since a path may have spaces.
pub const FLAG_SEPARATOR: &str = "\x1f";

/// The packages of Debian and Ubuntu that make up version `major`.
pub fn packages(major: &str) -> String {
    format!("clang-{major}, llvm-{major}-dev and libclang-rt-{major}-dev")
}

/// The folder that holds `clang`, `clang++` and `llvm-config` of one version.
#[derive(Debug)]
pub struct Toolchain {
    /// The folder.
    pub bin: PathBuf,
}

impl Toolchain {
    /// The installation that `program`, a name or a path, belongs to.
    pub fn of(program: &OsStr) -> Result<Self> {
        let path = which::which(program).with_context(|| format!("cannot find {}", program.display()))?;
        Ok(Self { bin: fs::canonicalize(path)?.with_file_name("") })
    }

    /// Any installation that the plugin can be built for.
    pub fn find() -> Result<Self> {
        let mut installed = CANDIDATES.iter().filter_map(|name| Self::of(name.as_ref()).ok());
        installed.find(|toolchain| toolchain.check().is_ok()).with_context(|| {
            format!(
                "found no clang {OLDEST} or later with LLVM's headers: install {}",
                packages(&OLDEST.to_string())
            )
        })
    }

    /// The version of its clang, such as `19.1.7`.
    pub fn version(&self) -> Result<String> {
        output_of(self.tool("clang").arg("-dumpversion"))
            .with_context(|| format!("{} has no clang", self.bin.display()))
    }

    /// Checks that it has the sanitizers' runtimes, of which every harness needs one.
    pub fn check_runtimes(&self) -> Result<()> {
        if !Path::new(&output_of(self.tool("clang").arg("-print-resource-dir"))?).join("lib").exists() {
            let version = self.version()?;
            bail!(
                "clang {version} lacks compiler-rt: install libclang-rt-{}-dev",
                version.split('.').next().unwrap_or_default()
            );
        }
        Ok(())
    }

    /// Makes the Rust static `library` one object that shows only `EXPORTS`.
    ///
    /// So nothing clashes with a Rust target's own standard library. It also hides libafl_targets' weak stand-in
    /// for the harness, which makes a missing harness a link error.
    pub fn pack_engine(&self, library: &Path) -> Result<Vec<u8>> {
        let (folder, library) = (tempfile::tempdir()?, std::path::absolute(library)?);
        let run = |command: &mut Command| output_of(command.current_dir(&folder));
        // The linker would hand embedded bitcode to whichever LLVM plugin it finds.
        run(self
            .tool("llvm-objcopy")
            .args(["--strip-debug", "--remove-section=.llvmbc"])
            .arg(library)
            .arg("rust.a"))?;
        let mut join = self.tool("clang");
        join.args(["-r", "-nostdlib", "-Wl,--force-group-allocation", "-o", "engine.o"]);
        run(join.args(EXPORTS.map(|name| format!("-Wl,--require-defined={name}"))).arg("rust.a"))?;
        let symbols = run(self.tool("llvm-nm").args(["--defined-only", "--format=posix", "engine.o"]))?;
        fs::write(folder.path().join("names"), renamings(&symbols) + OWN_CLOCK)?;
        run(self
            .tool("llvm-objcopy")
            .args(EXPORTS.map(|name| format!("--keep-global-symbol={name}")))
            .args(["--redefine-syms=names", "engine.o"]))?;
        Ok(fs::read(folder.path().join("engine.o"))?)
    }

    /// A command that runs its program `name`.
    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.bin.join(name))
    }

    /// The version, such as `19.1.7`, once it has checked that the plugin can be built for it.
    pub fn check(&self) -> Result<String> {
        let bin = self.bin.display();
        let version = self.version()?;
        let major: u32 = version.split('.').next().unwrap_or_default().parse().unwrap_or(0);
        ensure!(
            major >= OLDEST,
            "the clang in {bin} is version {version}, and Kraken needs {OLDEST} or later"
        );
        let include = output_of(self.tool("llvm-config").arg("--includedir")).unwrap_or_default();
        let has_headers = Path::new(&include).join("llvm/Passes/PassBuilder.h").exists();
        ensure!(has_headers, "the clang in {bin} lacks LLVM's headers: install llvm-{major}-dev");
        Ok(version)
    }

    /// Compiles the plugin from its files, given by name and text.
    pub fn build_plugin(&self, sources: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<Vec<u8>> {
        self.check()?;
        let (folder, mut whole) = (tempfile::tempdir()?, String::new());
        for (name, text) in sources {
            fs::write(folder.path().join(name.as_ref()), text)?;
            // As one unit, because LLVM's headers take far longer to compile than our code.
            if name.as_ref().ends_with(".cpp") {
                whole += &format!("#include \"{}\"\n", name.as_ref());
            }
        }
        fs::write(folder.path().join("whole.cc"), whole)?;
        let flags = output_of(self.tool("llvm-config").arg("--cxxflags"))?;
        let mut compile = self.tool("clang++");
        // rustc's LLVM has no type information for the plugin's to refer to.
        compile.args(flags.split_whitespace()).arg("-fno-rtti").args([
            "-O1",
            "-fPIC",
            "-shared",
            "-s",
            "whole.cc",
            "-o",
            "plugin.so",
        ]);
        output_of(compile.current_dir(&folder)).context("cannot build the compiler plugin")?;
        Ok(fs::read(folder.path().join("plugin.so"))?)
    }
}

/// Lists each function among `symbols`, which are lines of `llvm-nm`, with a new name in the namespace `fuzzer`.
///
/// ClusterFuzz and other tools leave that namespace out of a crash's stack, since libFuzzer's functions are in it.
fn renamings(symbols: &str) -> String {
    let function = |line: &str| {
        let (name, rest) = line.split_once(' ')?;
        let is_kept = EXPORTS.contains(&name) || name.starts_with("_ZN6fuzzer");
        (rest.starts_with(['t', 'T', 'W']) && !is_kept).then(|| match name.strip_prefix("_ZN") {
            Some(path) => format!("{name} _ZN6fuzzer{path}\n"),
            None => format!("{name} _ZN6fuzzer{}{name}E\n", name.len()),
        })
    };
    symbols.lines().filter_map(function).collect::<BTreeSet<_>>().into_iter().collect()
}

/// What `command` prints, if it succeeds.
pub fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
