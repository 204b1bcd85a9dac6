//! The subcommands. Each has a module with its `Options` and its `run`, and a line in the list below.

use crate::outcome::Outcome;

macro_rules! subcommands {
    ($($module:ident $variant:ident $about:literal,)*) => {
        $(pub(crate) mod $module;)*

        #[derive(Debug, clap::Subcommand)]
        pub(crate) enum Command {
            $(#[command(about = $about)] $variant($module::Options),)*
        }

        impl Command {
            pub(crate) fn run(&self) -> anyhow::Result<Outcome> {
                match self {
                    $(Self::$variant(options) => $module::run(options),)*
                }
            }
        }
    };
}

subcommands! {
    init Init "Write a build script, harnesses and seeds for the project in this folder",
    fuzz Fuzz "Fuzz a target or a whole project, until Ctrl-C or a limit",
    build Build "Run an OSS-Fuzz build script, or make a target of an Atheris script",
    cargo Cargo "Build the targets of a cargo-fuzz project, and fuzz them",
    go Go "Build the fuzz tests of Go packages, and fuzz them",
    status Status "Show a campaign's counts, while it runs or afterwards",
    findings Findings "List the bugs that a campaign has found, or check which a fix has removed",
    show Show "Show one finding whole, or write it up as an issue",
    bisect Bisect "Find the commit that has brought a finding, or removed it",
    repro Repro "Run a finding again and show its report, or debug it",
    minimize Minimize "Shorten an input for as long as it fails in the same way",
    merge Merge "Pick the fewest inputs that have the coverage of all",
    report Report "Explain a campaign: its course, findings, coverage and blockers",
    doctor Doctor "Check this machine, and a target, for what would hinder fuzzing",
    regions Regions "List a target's regions by function and source line",
    completions Completions "Print completions for a shell",
    man Man "Print the manual page",
}
