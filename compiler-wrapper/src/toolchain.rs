//! One installation of clang and LLVM, and building the plugin for it. The build script uses this too.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The oldest LLVM that the plugin builds against.
const OLDEST: u32 = 19;

/// The folder that holds `clang`, `clang++` and `llvm-config` of one version.
#[derive(Debug)]
pub(crate) struct Toolchain {
    pub bin: PathBuf,
}

impl Toolchain {
    /// The installation that `program`, a name or a path, belongs to.
    pub(crate) fn of(program: &OsStr) -> Result<Self> {
        let path = which::which(program).with_context(|| format!("cannot find {}", program.display()))?;
        Ok(Self { bin: fs::canonicalize(path)?.with_file_name("") })
    }

    pub(crate) fn tool(&self, name: &str) -> Command {
        Command::new(self.bin.join(name))
    }

    /// The version, such as `19.1.7`, once it has checked that the plugin can be built for it.
    pub(crate) fn check(&self) -> Result<String> {
        let bin = self.bin.display();
        let version = output_of(self.tool("clang").arg("-dumpversion"))
            .with_context(|| format!("{bin} has no clang"))?;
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
    pub(crate) fn build_plugin(&self, sources: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<Vec<u8>> {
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

/// What `command` prints, if it succeeds.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
