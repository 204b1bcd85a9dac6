//! Compiles a Go function into an archive that defines `LLVMFuzzerTestOneInput`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use kraken_targets::inputs::corpus::name_of;
use kraken_targets::languages::go::{Origin, SECTION};
use kraken_targets::target_file::{BUILD_SECTION, OSS_FUZZ, sections};
use kraken_toolchain::PATH_FLAGS;

use super::tests;
use super::tool::{Go, Overlay, Package, output_of};
use crate::c_source::definition;
use crate::wrapper::{kraken_cc, plain_clang};

/// These packages run for each input of a test, or in the background, so their edges would only be noise. `go test -fuzz`
/// leaves out much the same.
const UNINSTRUMENTED: [&str; 11] = [
    "context",
    "internal/abi",
    "internal/fuzz",
    "internal/godebug",
    "internal/sync",
    "reflect",
    "runtime/...",
    "sync/...",
    "syscall",
    "testing/...",
    "time",
];

/// The libraries that Go's own packages ask for.
const SYSTEM_LIBRARIES: [&str; 2] = ["-lpthread", "-lresolv"];
/// A target has the hash of all that it was linked from in this section.
const INGREDIENTS: &str = ".kraken_go_ingredients";
const ENTRY: &str = include_str!("entry.c");

/// `go VERB`, for an instrumented archive at `output`.
fn instrumenting(go: &Go, verb: &str, output: &Path) -> Command {
    let mut command = go.command(verb, true);
    command.args(["-buildmode=c-archive", "-gcflags=all=-d=libfuzzer", "-o"]).arg(output);
    command.args(UNINSTRUMENTED.map(|pattern| format!("-gcflags={pattern}=")));
    command
}

/// C that records `origin` in the target. Under `kraken build` it also marks that, as `kraken-cc` does in what it compiles.
fn record(origin: &Origin) -> Result<String> {
    let mark = std::env::var_os(PATH_FLAGS).map(|_| definition(BUILD_SECTION, "go_build", OSS_FUZZ));
    Ok(definition(SECTION, "go_origin", serde_json::to_string(origin)?) + &mark.unwrap_or_default())
}

/// The archive of all tests of one package. A few lines of C choose among them.
#[derive(Debug)]
pub(super) struct TestArchive<'a> {
    package: &'a Package,
    overlay: Overlay,
    /// The flags for the linker that its packages ask for with `#cgo LDFLAGS`.
    pub libraries: Vec<String>,
    /// The hash of its bytes, and of the version of the engine.
    hash: String,
}

impl<'a> TestArchive<'a> {
    /// Compiles the tests of `package`, among which is that of `origin`.
    pub(super) fn build(go: &Go, package: &'a Package, origin: &Origin) -> Result<Self> {
        let libraries =
            tests::dependencies(go, package)?.into_iter().flat_map(|one| one.cgo_ldflags).collect();
        let mut archive = Self { package, overlay: Overlay::new()?, libraries, hash: String::new() };
        let mut command = instrumenting(go, "test", &archive.path());
        tests::add_harness(&mut command, &mut archive.overlay, package, origin)?;
        output_of(&mut command)?;
        // Go exports a function only through cgo.
        output_of(Command::new("objcopy").arg("--globalize-symbol=kraken_go_serve").arg(archive.path()))?;
        let engine = fs::metadata(kraken_cc()?)?.modified()?;
        archive.hash = format!("{} {engine:?}", name_of(&fs::read(archive.path())?));
        Ok(archive)
    }

    pub(super) fn path(&self) -> PathBuf {
        self.overlay.scratch.path().join("tests.a")
    }

    /// The hash of all that the target of `origin` is linked from, but for the libraries.
    fn ingredients(&self, origin: &Origin) -> Result<String> {
        Ok(name_of([&self.hash, &record(origin)?, ENTRY].concat().as_bytes()))
    }

    /// Whether `program` is sure to be what a new link for `origin` would give. A library of the user's may have changed unseen.
    pub(super) fn has_made(&self, origin: &Origin, program: &Path) -> Result<bool> {
        let ingredients = self.ingredients(origin)?;
        Ok(self.libraries.iter().all(|flag| SYSTEM_LIBRARIES.contains(&&**flag))
            && sections(program, INGREDIENTS).is_ok_and(|own| own.starts_with(ingredients.as_bytes())))
    }

    /// Compiles the harness that runs the test of `origin`, and returns the path of its object.
    pub(super) fn entry(&self, origin: &Origin) -> Result<PathBuf> {
        let source = self.overlay.scratch.path().join(format!("{}.c", origin.function));
        let strings = [("go_function", &origin.function), ("go_folder", &origin.folder)];
        let strings = strings.map(|(name, value)| definition(".data", name, value)).concat();
        let ingredients = definition(INGREDIENTS, "go_ingredients", self.ingredients(origin)?);
        fs::write(&source, record(origin)? + &strings + &ingredients + ENTRY)?;
        let mut compile = Command::new(plain_clang()?);
        compile.args(tests::has_values(self.package, &origin.function).then_some("-DMUTATES_VALUES"));
        output_of(compile.args(["-O2", "-fPIC", "-c", "-o"]).arg(source.with_extension("o")).arg(&source))?;
        Ok(source.with_extension("o"))
    }

    /// Writes an archive to `output` that has the harness for the test of `origin` too.
    pub(super) fn write_whole(&self, origin: &Origin, output: &Path) -> Result<()> {
        fs::copy(self.path(), output)?;
        output_of(Command::new("ar").arg("rs").arg(output).arg(self.entry(origin)?)).map(drop)
    }
}

/// Writes the archive for `origin`, a function of `package` that takes bytes, to `output`.
pub(super) fn write_for_bytes(go: &Go, package: &Package, origin: &Origin, output: &Path) -> Result<()> {
    let mut overlay = Overlay::new()?;
    let main = include_str!("bytes.go.in")
        .replace("@PACKAGE@", &package.import_path)
        .replace("@FUNCTION@", &origin.function);
    // Only a file that seems to lie in the module may import its internal packages. Go allows no overlay on a dependency.
    let is_dependency = package.module.as_ref().is_some_and(|module| !module.main);
    let path = if is_dependency { overlay.scratch.path() } else { &package.dir }.join("kraken_harness.go");
    overlay.add(path.clone(), &main.replace("@ORIGIN@", &record(origin)?))?;
    output_of(instrumenting(go, "build", &std::path::absolute(output)?).arg(overlay.flag()?).arg(path))
        .map(drop)
}
