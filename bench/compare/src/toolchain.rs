//! The one LLVM that every engine uses, and the step that builds a harness with it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::library::Library;
use crate::options::{Options, checkout};
use crate::process::output_of;

pub struct Toolchain {
    llvm_bin: PathBuf,
    pub llvm_version: String,
    pub kraken_dir: PathBuf,
    dir: PathBuf,
}

/// How one engine, or the judge, compiles a harness.
pub struct Compiler<'a> {
    /// Names the folder of its programs.
    pub name: &'a str,
    pub cc: PathBuf,
    pub cxx: PathBuf,
    pub flags: &'static str,
    /// `LIB_FUZZING_ENGINE`.
    pub engine: OsString,
    /// More for the environment.
    pub variables: &'a [(&'a str, &'a str)],
}

impl Toolchain {
    pub fn find(options: &Options) -> Result<Self> {
        let config = std::env::var_os("LLVM_CONFIG").unwrap_or("llvm-config-19".into());
        let ask = |question| {
            let answer = output_of(Command::new(&config).arg(question));
            answer.map(|text| text.trim().to_owned()).context("install llvm-19-dev, or set LLVM_CONFIG")
        };
        let tools = Self {
            llvm_bin: ask("--bindir")?.into(),
            llvm_version: ask("--version")?,
            kraken_dir: options.kraken_dir(),
            dir: options.dir(),
        };
        for name in ["clang", "llvm-cov", "llvm-profdata"] {
            ensure!(tools.llvm(name).exists(), "{} is missing: install it", tools.llvm(name).display());
        }
        tools.discard_builds_of_another_llvm()?;
        Ok(tools)
    }

    fn discard_builds_of_another_llvm(&self) -> Result<()> {
        let stamp = self.tool("llvm-version");
        match fs::read_to_string(&stamp) {
            // Another run may be reading the stamp, and would take a half-written one for another version.
            Ok(version) if version == self.llvm_version => return Ok(()),
            Ok(_) => fs::remove_dir_all(self.tool(""))?,
            Err(_) => {}
        }
        fs::create_dir_all(self.tool(""))?;
        Ok(fs::write(stamp, &self.llvm_version)?)
    }

    /// One of LLVM's programs.
    pub fn llvm(&self, name: &str) -> PathBuf {
        self.llvm_bin.join(name)
    }

    /// The place for the build of a peer, or of another tool.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.dir.join("tools").join(name)
    }

    pub fn program(&self, compiler_name: &str, library: &Library) -> PathBuf {
        self.dir.join("programs").join(library.build.name()).join(compiler_name).join(&library.name)
    }

    /// Brings the program up to date, and returns its path.
    pub fn build(&self, compiler: &Compiler, library: &Library) -> Result<PathBuf> {
        let program = self.program(compiler.name, library);
        let flags = format!("{} {}", compiler.flags, library.build.flags());
        let releases =
            library.build.release().map(|name| checkout().join("bench/compare/releases").join(name));
        let with_compiler = |program: &Path| {
            let mut command = Command::new(program);
            command
                .envs([("CC", &compiler.cc), ("CXX", &compiler.cxx)])
                .envs([("CFLAGS", &flags), ("CXXFLAGS", &flags)])
                .envs(releases.iter().map(|releases| ("MORE_SOURCES", releases)))
                .env("LIB_FUZZING_ENGINE", &compiler.engine)
                .envs(compiler.variables.iter().copied());
            command
        };
        let status = with_compiler(&checkout().join("harnesses/build"))
            .args([&library.harness, program.parent().unwrap_or(Path::new("."))])
            .status()
            .context("cannot run harnesses/build")?;
        ensure!(status.success(), "could not build {} for {}", library.name, compiler.name);
        match &library.insertion {
            Some(insertion) => insertion.build(library, &program, with_compiler(Path::new("bash"))),
            None => Ok(program),
        }
    }
}
