//! Runs an OSS-Fuzz build script once, with the environment that it expects.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use kraken_os::confinement::{Means, link_at_root};
use kraken_targets::config::Sanitizer;
use kraken_targets::target_file::has_text;
use kraken_toolchain::{DEFAULT_FLAGS, FLAG_SEPARATOR, PATH_FLAGS};
use log::warn;

use crate::wrapper::kraken_cc;
use crate::{oss_fuzz, stand_ins};

/// The compiler flags that OSS-Fuzz uses with every sanitizer.
const FLAGS: &str = "-fno-omit-frame-pointer -gline-tables-only -Wno-error=incompatible-function-pointer-types \
    -Wno-error=int-conversion -Wno-error=deprecated-declarations -Wno-error=implicit-function-declaration \
    -Wno-error=implicit-int -Wno-error=unknown-warning-option -Wno-error=vla-cxx-extension";
/// Its further flags, which a Makefile that sets its own does not get.
const MODE: &str = "-O1 -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION -fsanitize=fuzzer-no-link";
/// A script may copy `$SRC` to this folder in `$WORK` and build there. Reports then name the originals.
pub const SOURCE_COPY: &str = "src-copy";
/// This tells `kraken-cc` to mark the target, which then runs with OSS-Fuzz's options for the sanitizers.
const MARKER: &str = "-DKRAKEN_OSS_FUZZ";
/// The checks of UBSan that end a run on OSS-Fuzz. It has `function` too, but only for C++ on x86.
const UBSAN_CHECKS: &str = "array-bounds,bool,builtin,enum,integer-divide-by-zero,null,object-size,return,\
    returns-nonnull-attribute,shift,signed-integer-overflow,unreachable,vla-bound,vptr";

/// Each sanitizer's name, which is the value of `SANITIZER`, and a line of help.
pub const SANITIZERS: [(&str, Sanitizer, &str); 5] = [
    ("address", Sanitizer::Address, "Bad accesses to memory, and leaks"),
    ("undefined", Sanitizer::Undefined, "The undefined behaviour that OSS-Fuzz checks for"),
    (
        "memory",
        Sanitizer::Memory,
        "Uninitialised values. All the code must be built with it, a C++ library too",
    ),
    ("thread", Sanitizer::Thread, "Data races"),
    ("none", Sanitizer::None, "The fastest build"),
];

/// The name of `sanitizer`.
pub fn name_of(sanitizer: Sanitizer) -> &'static str {
    SANITIZERS.iter().find(|entry| entry.1 == sanitizer).map_or("", |entry| entry.0)
}

fn flags_of(sanitizer: Sanitizer) -> String {
    match sanitizer {
        Sanitizer::Address => "-fsanitize=address -fsanitize-address-use-after-scope".into(),
        Sanitizer::Undefined => {
            let function = if cfg!(target_arch = "aarch64") { "" } else { ",function" };
            let checks = format!("{UBSAN_CHECKS}{function}");
            format!("-fsanitize={checks},unsigned-integer-overflow -fno-sanitize-recover={checks}")
        }
        Sanitizer::Memory => "-fsanitize=memory -fsanitize-memory-track-origins".into(),
        Sanitizer::Thread => "-fsanitize=thread".into(),
        Sanitizer::None => String::new(),
    }
}

/// One run of a script.
#[derive(Debug)]
pub struct ScriptRun<'a> {
    /// `$SANITIZER`.
    pub sanitizer: Sanitizer,
    /// The folder to run it in, if not the current one.
    pub folder: Option<PathBuf>,
    /// `$SRC`.
    pub src: PathBuf,
    /// The folder that the user knows as that.
    pub shown_src: &'a Path,
    /// `$OUT`.
    pub out: PathBuf,
    /// `$WORK`.
    pub work: PathBuf,
    /// The folders that hold a copy of sources, each with the path that reports are to have in its place.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// An empty folder for Kraken's own use.
    pub scratch: &'a Path,
}

/// Makes `path` absolute. Scripts do not quote their variables, so a path that a shell would split is replaced by a
/// link called `name` in the folder `links`.
fn shell_safe_path(path: &Path, links: &Path, name: &str) -> Result<PathBuf> {
    let path = fs::canonicalize(path).with_context(|| format!("cannot use {}", path.display()))?;
    if !path.to_string_lossy().contains([' ', '\t', '\n', '*', '?', '[']) {
        return Ok(path);
    }
    symlink(path, links.join(name))?;
    Ok(links.join(name))
}

/// The flag that selects libc++, which OSS-Fuzz builds against. It is empty if libc++ is not installed.
fn standard_library(cxx: &Path, scratch: &Path) -> Result<&'static str> {
    fs::write(scratch.join("probe.cc"), "#include <string>\nint main() { return std::string().size(); }\n")?;
    let mut probe = Command::new(cxx);
    if probe
        .args(["-stdlib=libc++", "probe.cc"])
        .current_dir(scratch)
        .stderr(Stdio::null())
        .status()?
        .success()
    {
        return Ok("-stdlib=libc++");
    }
    warn!("libc++ is not installed for this clang, so C++ is built against the default library");
    Ok("")
}

impl ScriptRun<'_> {
    /// The flags that give each copy of the sources, and each link to them, the paths of the originals.
    fn path_flags(&self, src: &Path, work: &Path) -> Result<String> {
        let mut maps = self.copies.clone();
        let others = [work.join(SOURCE_COPY), fs::canonicalize(work)?.join(SOURCE_COPY)];
        let link = src.starts_with(self.scratch.join("src")).then(|| src.into());
        maps.extend(others.into_iter().chain(link).map(|copy| (copy, self.shown_src.into())));
        let flag = |(from, to): &(PathBuf, PathBuf)| {
            format!("-ffile-prefix-map={}={}", from.display(), to.display())
        };
        Ok(Vec::from_iter(maps.iter().map(flag)).join(FLAG_SEPARATOR))
    }

    /// Makes the folders, and returns the variables that the script gets. It can be called once.
    pub fn environment(&self) -> Result<Vec<(&'static str, OsString)>> {
        let safe_path = |path: &Path, name| shell_safe_path(path, self.scratch, name);
        for folder in [&self.out, &self.work] {
            fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        }
        let compilers = safe_path(&kraken_cc()?.with_file_name(""), "bin")?;
        let cxx = compilers.join("kraken-cxx");
        let (src, work) = (safe_path(&self.src, "src")?, safe_path(&self.work, "work")?);
        let sanitizer_flags = flags_of(self.sanitizer);
        let for_c = if self.sanitizer == Sanitizer::Undefined { "-fno-sanitize=function" } else { "" };
        let defaults = format!("{FLAGS} {sanitizer_flags} {for_c}");
        let with_own = |variable, last: &str| {
            let flags = format!("{MODE} {MARKER} {FLAGS} {sanitizer_flags} {last}");
            (variable, [flags.into(), std::env::var_os(variable).unwrap_or_default()].join(OsStr::new(" ")))
        };
        let library = standard_library(&cxx, self.scratch)?;
        let own_or = |variable, default: OsString| (variable, std::env::var_os(variable).unwrap_or(default));
        let mut variables = vec![
            with_own("CFLAGS", for_c),
            with_own("CXXFLAGS", library),
            (DEFAULT_FLAGS, Vec::from_iter(defaults.split_whitespace()).join(FLAG_SEPARATOR).into()),
            (PATH_FLAGS, self.path_flags(&src, &work)?.into()),
            ("CC", compilers.join("kraken-cc").into()),
            ("CCC", cxx.clone().into()),
            ("CXX", cxx.into()),
            own_or("FUZZER_LDFLAGS", OsString::new()),
            own_or("RUSTFLAGS", OsString::new()),
            own_or("GOPATH", std::env::home_dir().unwrap_or_default().join("go").into()),
            ("SRC", src.into()),
            ("OUT", safe_path(&self.out, "out")?.into()),
            ("WORK", work.into()),
        ];
        let fixed = [
            ("CXXFLAGS_EXTRA", library),
            ("LIB_FUZZING_ENGINE", "-fsanitize=fuzzer"),
            ("LIB_FUZZING_ENGINE_DEPRECATED", "-lFuzzingEngine"),
            ("SANITIZER", name_of(self.sanitizer)),
            ("SANITIZER_FLAGS", &sanitizer_flags),
            ("COVERAGE_FLAGS", "-fsanitize=fuzzer-no-link"),
            // Scripts build their libFuzzer harnesses only under this name.
            ("FUZZING_ENGINE", "libfuzzer"),
            ("FUZZING_LANGUAGE", "c++"),
            ("ARCHITECTURE", std::env::consts::ARCH),
        ];
        variables.extend(fixed.map(|(name, value)| (name, value.into())));
        // The tools that a build makes and runs often leak.
        if std::env::var_os("ASAN_OPTIONS").is_none() {
            variables.push(("ASAN_OPTIONS", "detect_leaks=0".into()));
        }
        variables.extend(stand_ins::install(&self.scratch.join("stand-ins"))?);
        Ok(variables)
    }

    /// The links that `script` needs at the root, since it names OSS-Fuzz's own folders. Each has its name and its real folder.
    fn links_for(&self, script: &Path) -> Result<Vec<(String, PathBuf)>> {
        let here = self.folder.clone().map_or_else(std::env::current_dir, Ok)?;
        let named = oss_fuzz::named_roots(script, &here, &self.src);
        let mut links = Vec::new();
        for (name, folder) in [("src", &self.src), ("out", &self.out), ("work", &self.work)] {
            links.push((name.to_owned(), fs::canonicalize(folder)?));
        }
        let needed = Vec::from_iter(links.iter().map(|link| link.1.clone()).chain([
            here,
            script.into(),
            self.scratch.into(),
            kraken_cc()?,
        ]));
        // A real folder of that name stays if the build itself lies in it.
        links.retain(|(name, _)| {
            named.contains(name) && !needed.iter().any(|path| path.starts_with(Path::new("/").join(name)))
        });
        Ok(links)
    }

    /// Runs the `script`, which has an absolute path, and which an error calls `name`.
    pub fn run(&self, script: &Path, name: &Path) -> Result<()> {
        let mut command = Command::new("bash");
        let variables = BTreeMap::from_iter(self.environment()?);
        command
            .arg("-eu")
            .arg(script)
            .envs(&variables)
            .env("FUZZING_LANGUAGE", oss_fuzz::language_of(script));
        let links = self.links_for(script)?;
        let names = Vec::from_iter(links.iter().map(|(name, _)| format!("/{name}"))).join(" and ");
        if !links.is_empty() {
            ensure!(
                Means::available().has_namespace,
                "{} names {names}, which takes a mount namespace, and this machine refuses one: write $SRC, $OUT and $WORK instead",
                name.display()
            );
            let map = format!("{FLAG_SEPARATOR}-ffile-prefix-map=/src={}", self.shown_src.display());
            if links.iter().any(|(name, _)| name == "src") {
                command.env(PATH_FLAGS, [variables[PATH_FLAGS].clone(), map.into()].join(OsStr::new("")));
            }
            link_at_root(&mut command, links, &self.scratch.join("root"))?;
        }
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        let status = command.status().context("cannot run bash")?;
        let is_from_windows = |text: Vec<u8>| text.starts_with(b"\xef\xbb\xbf") || has_text(&text, "\r\n");
        let hint = match fs::read(script).is_ok_and(is_from_windows) {
            true => {
                ". It has CRLF line endings or a byte-order mark, which bash cannot read: save it without"
            }
            false => "",
        };
        ensure!(status.success(), "{} failed ({status}){hint}", name.display());
        Ok(())
    }
}
