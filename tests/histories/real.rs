//! The real programs, on real builds.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use kraken_workdir::{Finding, WorkDir};
use tempfile::TempDir;

use crate::model::World;
use crate::program::{INPUTS, Program};

pub struct Real {
    root: TempDir,
    node: usize,
    /// The program that was last built.
    built: Option<Program>,
    /// How long the latest whole campaign took.
    campaign_time: Duration,
}

impl Real {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        for folder in ["seeds", "base"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        INPUTS
            .iter()
            .for_each(|input| fs::write(root.path().join(format!("seeds/{input}")), [*input]).unwrap());
        Self { root, node: 0, built: None, campaign_time: Duration::from_millis(300) }
    }

    fn command(&self, name: &str, arguments: &str) -> Command {
        let mut command =
            Command::new(Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release").join(name));
        command.args(arguments.split_whitespace()).current_dir(&self.root).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    fn succeed(&self, name: &str, arguments: &str) {
        let output = self.command(name, arguments).output().unwrap();
        assert!(output.status.success(), "{name} {arguments}: {output:?}");
    }

    fn build(&self, program: &Program, folder: &str) {
        fs::write(self.root.path().join(folder).join("t.c"), program.source()).unwrap();
        let sanitizer = if program.has_asan { ",address" } else { "" };
        self.succeed(
            "kraken-cc",
            &format!("-g -O1 -w -fsanitize=fuzzer{sanitizer} {folder}/t.c -o {folder}/{}", program.name),
        );
    }

    fn folder(&self) -> PathBuf {
        self.root.path().join(format!("work{}", self.node))
    }
}

impl World for Real {
    fn campaign(&mut self, program: &Program, base: Option<&Program>, kill_at: Option<f64>) -> bool {
        if self.built.as_ref() != Some(program) {
            self.built
                .replace(program.clone())
                .into_iter()
                .for_each(|old| fs::remove_file(self.root.path().join(old.name)).unwrap());
            self.build(program, ".");
        }
        base.into_iter().for_each(|base| self.build(base, "base"));
        let base = base.map(|base| format!("--base base/{}", base.name)).unwrap_or_default();
        let store = self.root.path().join("store");
        // A run of as many executions as there are seeds, and the empty input, mutates nothing.
        let runs = INPUTS.len() + 1;
        let arguments = format!(
            "fuzz ./{} -i seeds -o work{} -j 1 --runs {runs} --sync file://{} {base}",
            program.name,
            self.node,
            store.display()
        );
        let log = self.root.path().join("log");
        let has_announced = kill_at.is_some_and(|share| {
            let mut campaign =
                self.command("kraken", &arguments).stderr(File::create(&log).unwrap()).spawn().unwrap();
            std::thread::sleep(self.campaign_time.mul_f64(share));
            campaign.kill().and_then(|()| campaign.wait()).unwrap();
            let printed = fs::read_to_string(&log).unwrap();
            printed.contains("new finding: ") || printed.contains("regressed finding: ")
        });
        let started = Instant::now();
        let output = self.command("kraken", &arguments).output().unwrap();
        self.campaign_time = started.elapsed();
        println!("{}", String::from_utf8_lossy(&output.stderr));
        assert!(matches!(output.status.code(), Some(0 | 77)), "{output:?}");
        has_announced || output.status.code() == Some(77)
    }

    fn findings(&self) -> Vec<Finding> {
        WorkDir::open(&self.folder()).map_or(Vec::new(), |folder| folder.read_findings().unwrap())
    }

    fn ignore(&mut self, id: &str) {
        self.succeed("kraken", &format!("findings work{} --ignore {id}", self.node));
    }

    fn change_node(&mut self) {
        self.node += 1;
    }
}
