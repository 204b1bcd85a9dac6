//! A scratch folder in which a test builds a target and runs campaigns.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::json::Json;

pub const FINDING: i32 = 77;
/// How long a test waits for something that normally takes a few seconds.
const DEADLINE: Duration = Duration::from_secs(180);

/// What a test's own few lines of C or C++ begin with.
const PRELUDE: &str = r#"#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef __cplusplus
#define EXPORT extern "C"
#else
#define EXPORT
#endif
#define HARNESS EXPORT int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
#define INITIALIZE EXPORT int LLVMFuzzerInitialize(int *argc, char ***argv)
#define FUNCTION EXPORT __attribute__((noinline))
#define BEGINS(text) (size >= sizeof text - 1 && !memcmp(data, text, sizeof text - 1))
static volatile int sink;
static void *volatile kept;
"#;

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn program(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release").join(name);
    assert!(path.exists(), "{} is missing: run `cargo make build`", path.display());
    path
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Reports that the running test leaves out some or all of its checks.
///
/// The runner cannot mark a test as ignored once it has begun, and it hides what a passing test prints with
/// `eprintln!`. So this writes straight to the standard error.
pub fn report_skip(reason: &str) {
    let line = format!("test {} ... SKIPPED: {reason}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Runs `command`, checks its exit status, and returns its output followed by its errors.
#[track_caller]
pub fn expect(status: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(status), "{command:?} printed:\n{text}");
    text
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// `kraken`'s folder, and then the `PATH`.
pub fn path_with_kraken() -> String {
    format!("{}:{}", program("kraken").with_file_name("").display(), std::env::var("PATH").unwrap())
}

/// Commands run in it, so a target is `./target` and the work folder `work`.
pub struct Sandbox {
    folder: TempDir,
    /// Whether the target of [`Self::fuzz`] and [`Self::start`] has the real folder.
    is_shared: bool,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::Builder::new().prefix("kraken tëst ").tempdir().unwrap(), is_shared: false }
    }

    /// With a target built from `source`, a path under `tests`.
    pub fn with(source: &str, flags: &str) -> Self {
        let sandbox = Self::new();
        sandbox.compile("kraken-cc", source, &format!("-fsanitize=fuzzer {flags} -o target"));
        sandbox
    }

    /// With the tutorial's parser, built under ASan.
    pub fn with_tutorial() -> Self {
        let sandbox = Self::new().filled_from("../harnesses/tutorial");
        sandbox.build_tutorial();
        sandbox
    }

    pub fn build_tutorial(&self) {
        expect(
            0,
            &mut self.command("kraken-cc", "-g -O1 -fsanitize=fuzzer,address harness.c parser.c -o target"),
        );
    }

    /// For tools that cannot work in a path with spaces.
    pub fn without_spaces() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), is_shared: false }
    }

    /// For a target that shares files with the test, or among its workers.
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    fn fuzz_command(&self, options: &str) -> Command {
        let access = if self.is_shared { "--allow-write ." } else { "" };
        self.command("kraken", &format!("fuzz ./target -o work {access} {options}"))
    }

    /// With a copy of what is in `folder`, a path under `tests`.
    pub fn filled_from(self, folder: &str) -> Self {
        expect(0, self.command("cp", "-R -t .").arg(checkout().join("tests").join(folder).join(".")));
        self
    }

    /// Compiles `source`, a path under `tests`. The compiler `clang` is the one that `kraken-cc` runs.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: &str, flags: &str) {
        let clang = || expect(0, &mut self.command("kraken-cc", "-print-prog-name=clang")).trim().to_owned();
        let compiler = if compiler == "clang" { clang() } else { compiler.into() };
        expect(
            0,
            self.command(&compiler, "-g -O1")
                .arg(checkout().join("tests").join(source))
                .args(flags.split_whitespace()),
        );
    }

    /// Writes `source` to the file `name`, after [`PRELUDE`].
    pub fn write_source(&self, name: &str, source: &str) {
        self.write(name, format!("{PRELUDE}#line 1\n{source}\n"));
    }

    /// Builds a few lines of C or C++, by the extension of `name`. The result is `target`, unless `flags` say otherwise.
    #[track_caller]
    pub fn build(&self, name: &str, flags: &str, source: &str) {
        self.write_source(name, source);
        let compiler = if name.ends_with(".c") { "kraken-cc" } else { "kraken-cxx" };
        expect(0, &mut self.command(compiler, &format!("-g -O1 -w -o target {name} {flags}")));
    }

    /// Writes each of `seeds` to a file in the folder `seeds`.
    pub fn seed(&self, seeds: &[&str]) {
        fs::create_dir_all(self.path("seeds")).unwrap();
        seeds
            .iter()
            .zip(self.list("seeds").len()..)
            .for_each(|(seed, nth)| self.write(&format!("seeds/{nth}"), seed));
    }

    /// Runs the seeds and the empty input, in one worker.
    #[track_caller]
    pub fn run_seeds(&self, status: i32, options: &str) -> String {
        self.fuzz(status, &format!("-i seeds -j 1 --runs {} {options}", self.list("seeds").len() + 1))
    }

    /// The kind and the top function of each finding, sorted.
    pub fn places(&self) -> Vec<String> {
        let place = |finding: &Json| {
            format!("{} {}", finding["kind"].text(), finding["frames"][0]["function"].text())
        };
        let mut places: Vec<String> = self.findings().items().iter().map(place).collect();
        places.sort();
        places
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"));
        String::from_utf8_lossy(&bytes).into()
    }

    /// The sorted names in a folder.
    #[track_caller]
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries =
            fs::read_dir(self.path(folder)).unwrap_or_else(|error| panic!("cannot list {folder}: {error}"));
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Like [`Self::list`], for a folder that is made only when it is first needed.
    pub fn list_if_there(&self, folder: &str) -> Vec<String> {
        if self.path(folder).exists() { self.list(folder) } else { Vec::new() }
    }

    pub fn corpus(&self) -> Vec<Vec<u8>> {
        let names = self.list("work/corpus");
        names.iter().map(|name| fs::read(self.path("work/corpus").join(name)).unwrap()).collect()
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, name: &str, arguments: &str) -> Command {
        let mut command = Command::new(match name {
            "kraken" | "kraken-cc" | "kraken-cxx" => program(name),
            _ if name.starts_with("./") => self.path(name),
            _ => name.into(),
        });
        command.args(arguments.split_whitespace()).current_dir(self.folder.path()).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    #[track_caller]
    pub fn kraken(&self, status: i32, arguments: &str) -> String {
        expect(status, &mut self.command("kraken", arguments))
    }

    #[track_caller]
    pub fn fuzz(&self, status: i32, options: &str) -> String {
        expect(status, &mut self.fuzz_command(&format!("--time {}s {options}", DEADLINE.as_secs())))
    }

    /// Starts a campaign, and waits until it has written its first status.
    pub fn start(&self, options: &str) -> Campaign {
        let mut command = self.fuzz_command(options);
        // SAFETY: it is one system call. The tests may be under `nohup`, which a campaign would heed.
        unsafe { command.pre_exec(|| Ok(signal(Signal::SIGHUP, SigHandler::SigDfl).map(drop)?)) };
        self.launch(&mut command)
    }

    /// Like [`Self::start`], for any command that runs a campaign in `work`.
    pub fn launch(&self, command: &mut Command) -> Campaign {
        let mut campaign =
            Campaign(command.stderr(fs::File::create(self.path("stderr")).unwrap()).spawn().unwrap());
        wait_until("the campaign has begun", || {
            let has_failed = campaign.0.try_wait().unwrap().is_some_and(|status| status.code() == Some(2));
            assert!(!has_failed, "{}", self.read("stderr"));
            self.path("work/status.json").exists()
        });
        campaign
    }

    /// Waits until the campaign that was started has printed `text`.
    pub fn await_text(&self, text: &str) {
        wait_until(&format!("it has printed {text:?}"), || self.read("stderr").contains(text));
    }

    pub fn status(&self) -> Json {
        Json::parse(self.kraken(0, "status work --json"))
    }

    /// What `kraken` prints on its standard output. It must end without an error, though perhaps with a finding.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Json {
        let output = self.command("kraken", arguments).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | FINDING)), "kraken {arguments} gave {output:?}");
        Json::parse(output.stdout)
    }

    pub fn findings(&self) -> Json {
        self.json("findings work --json")
    }

    #[track_caller]
    pub fn count(&self, key: &str) -> u64 {
        self.status()[key].count()
    }

    /// The executions that a program counted itself, with `count` of `programs/common.h`.
    pub fn counted_executions(&self) -> u64 {
        u64::from_ne_bytes(*fs::read(self.path("counts")).unwrap().first_chunk().unwrap())
    }

    /// The other count.
    pub fn counted_arrivals(&self) -> u64 {
        u64::from_ne_bytes(*fs::read(self.path("counts")).unwrap().last_chunk().unwrap())
    }

    /// The kinds of the findings, sorted.
    pub fn kinds(&self) -> Vec<String> {
        self.list("work/findings").iter().map(|id| id.rsplit_once('-').unwrap().0.into()).collect()
    }

    /// The processes that are running the target.
    pub fn processes(&self) -> Vec<PathBuf> {
        let (all, target) =
            (fs::read_dir("/proc").unwrap().flatten(), self.path("target").canonicalize().unwrap());
        all.map(|entry| entry.path())
            .filter(|path| fs::read_link(path.join("exe")).is_ok_and(|exe| exe == target))
            .collect()
    }
}

/// A running `kraken fuzz`.
pub struct Campaign(pub Child);

impl Campaign {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Signals the manager, and returns its exit status.
    pub fn end(mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        wait_until("the manager has ended", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
