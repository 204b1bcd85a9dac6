//! Writes a cargo-fuzz project, and asks cargo about it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The most members of a workspace that are read.
const MAX_PACKAGES: usize = 6;

/// A package that has a library.
#[derive(Debug)]
pub(super) struct Package {
    id: String,
    pub name: String,
    /// What code calls its library.
    pub library: String,
    pub folder: PathBuf,
}

fn cargo(folder: &Path, arguments: &str) -> Command {
    let mut cargo = kraken_builder::rust::tool("cargo");
    cargo.args(arguments.split(' ')).current_dir(folder).stdin(Stdio::null());
    // libfuzzer-sys then compiles no libFuzzer. Nothing is linked here.
    cargo.env("CUSTOM_LIBFUZZER_PATH", "/libnone.a").env_remove("CARGO_TARGET_DIR");
    cargo
}

fn run(command: &mut Command) -> Result<Output> {
    command.output().context("cannot run cargo")
}

/// What `command` prints. If it fails, the error has cargo's reason.
fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let Output { status, stdout, stderr } = run(command)?;
    let errors = String::from_utf8_lossy(&stderr);
    ensure!(
        status.success(),
        "{:.1500}",
        errors.find("error").map_or(&*errors, |start| &errors[start..]).trim()
    );
    Ok(stdout)
}

/// The package in the folder `root`, or else the members of its workspace, as far as they have libraries.
pub(super) fn packages(root: &Path) -> Result<Vec<Package>> {
    let metadata = output_of(&mut cargo(root, "metadata --no-deps --format-version=1"))
        .context("cargo cannot read the project")?;
    let metadata: Value = serde_json::from_slice(&metadata)?;
    let package = |package: &Value| {
        let is_library = |target: &&Value| {
            target["kind"]
                .as_array()
                .is_some_and(|kinds| kinds.iter().any(|kind| kind == "lib" || kind == "rlib"))
        };
        Some(Package {
            id: package["id"].as_str()?.into(),
            name: package["name"].as_str()?.into(),
            library: package["targets"].as_array()?.iter().find(is_library)?["name"]
                .as_str()?
                .replace('-', "_"),
            folder: Path::new(package["manifest_path"].as_str()?)
                .parent()
                .filter(|folder| folder.starts_with(root))?
                .into(),
        })
    };
    let mut packages =
        Vec::from_iter(metadata["packages"].as_array().into_iter().flatten().filter_map(package));
    if packages.iter().any(|package| package.folder == root) {
        packages.retain(|package| package.folder == root);
    }
    ensure!(
        !packages.is_empty(),
        "the project has no library, and a harness can call nothing in a program: move its code to src/lib.rs"
    );
    if packages.len() > MAX_PACKAGES {
        log::warn!(
            "only {MAX_PACKAGES} of the workspace's {} libraries are read: run this in the folder of each that matters",
            packages.len()
        );
    }
    packages.truncate(MAX_PACKAGES);
    Ok(packages)
}

/// The manifest of a fuzz crate for `packages`, whose folders `path_of` names. Each of the `targets` is a name, and whether it is a
/// round trip.
pub(super) fn manifest(
    packages: &[Package],
    path_of: impl Fn(&Path) -> PathBuf,
    targets: &[(String, bool)],
) -> String {
    let mut text = format!(
        "[package]\nname = \"{}-fuzz\"\nversion = \"0.0.0\"\npublish = false\nedition = \"2021\"\n\n[package.metadata]\ncargo-fuzz = true\n\n\
         [workspace]\n\n[dependencies]\nlibfuzzer-sys = \"0.4\"\n",
        packages[0].name
    );
    for Package { name, folder, .. } in packages {
        text += &format!("{name} = {{ path = {} }}\n", Value::from(path_of(folder).to_string_lossy()));
    }
    for (name, is_round_trip) in targets {
        let entry = format!(
            "[[bin]]\nname = \"{name}\"\npath = \"fuzz_targets/{name}.rs\"\ntest = false\ndoc = false\nbench = false\n"
        );
        text += "\n";
        if *is_round_trip {
            text +=
                "# Uncomment this if every value that is printed should parse again, and print the same.\n";
            text.extend(entry.lines().map(|line| format!("# {line}\n")));
        } else {
            text += &entry;
        }
    }
    text
}

/// A fuzz crate in a scratch folder, with one target.
pub(super) struct Scratch {
    pub folder: PathBuf,
}

impl Scratch {
    pub(super) const TARGET: &str = "trial";

    pub(super) fn new(folder: PathBuf, packages: &[Package]) -> Result<Self> {
        // Inlining would give each candidate its own copy of the library's edges.
        let profile =
            "\n[profile.release]\nopt-level = 0\n\n[profile.release.package.\"*\"]\nopt-level = 1\n";
        std::fs::write(
            folder.join("Cargo.toml"),
            manifest(packages, Path::to_owned, &[(Self::TARGET.into(), false)]) + profile,
        )?;
        std::fs::create_dir(folder.join("fuzz_targets"))?;
        let scratch = Self { folder };
        scratch.write("fn main() {}")?;
        Ok(scratch)
    }

    fn write(&self, source: &str) -> Result<()> {
        Ok(std::fs::write(self.folder.join("fuzz_targets").join(Self::TARGET).with_extension("rs"), source)?)
    }

    /// What rustdoc says of `package`.
    pub(super) fn documentation(&self, package: &Package) -> Result<Value> {
        let mut rustdoc = cargo(&self.folder, "doc --no-deps --lib --target-dir target --package");
        // Only a nightly compiler would print JSON otherwise.
        rustdoc.arg(&package.id).env("RUSTC_BOOTSTRAP", &package.library);
        output_of(rustdoc.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json --cap-lints=allow"))
            .with_context(|| format!("{} does not build, so nothing was written", package.name))?;
        let json =
            std::fs::read(self.folder.join("target/doc").join(&package.library).with_extension("json"))?;
        serde_json::from_slice(&json).context("cannot read what rustdoc has printed")
    }

    /// Makes `source` the target, and returns the numbers of its lines that have an error.
    pub(super) fn check(&self, source: &str) -> Result<BTreeSet<usize>> {
        self.write(source)?;
        let output = run(&mut cargo(&self.folder, "check --target-dir target --message-format=json"))?;
        let (mut lines, mut first_error) = (BTreeSet::new(), None);
        for message in output.stdout.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Value>) {
            let is_own = |span: &&Value| {
                span["file_name"].as_str().and_then(|file| Path::new(file).file_stem())
                    == Some(OsStr::new(Self::TARGET))
            };
            let spans =
                message["message"]["spans"].as_array().filter(|_| message["message"]["level"] == "error");
            first_error =
                first_error.or(spans.and(message["message"]["rendered"].as_str()).map(String::from));
            lines.extend(
                spans
                    .into_iter()
                    .flatten()
                    .filter(is_own)
                    .filter_map(|span| Some(span["line_start"].as_u64()? as usize)),
            );
        }
        let cause = first_error.unwrap_or_else(|| String::from_utf8_lossy(&output.stderr).into());
        ensure!(
            output.status.success() || !lines.is_empty(),
            "the project does not build, so nothing was written:\n{:.1500}",
            cause.trim()
        );
        Ok(lines)
    }
}
