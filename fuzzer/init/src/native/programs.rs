//! Finds the project's command-line programs whose coverage depends on a file or on their standard input.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kraken_os::text::{command_line, shell_word};
use kraken_targets::spec::RunSpec;

use super::built::Built;
use crate::Project;
use crate::lab::{Framing, Input};
use crate::output::{Draft, Origin};
use crate::seeds::{self, Seeds};
use crate::tree::file_name;

/// The command lines that are tried, the likeliest first. The empty one leaves the input on the standard input.
const COMMAND_LINES: [&str; 9] = [
    "@@",
    "",
    "@@ /dev/null",
    "-i @@ -o /dev/null",
    "-f @@",
    "-d -c @@",
    "-t -f @@",
    "-i -t",
    "@@ -o /dev/null",
];
/// The most programs that are tried, and the most that become targets.
const MAX_TRIED: usize = 24;
const MAX_KEPT: usize = 3;
/// The samples for each command line, and the time for all programs.
const PROBES: usize = 16;
const TIME: Duration = Duration::from_secs(30);

/// One way to run a program, and the number of its edges that depend on the input.
struct Usage<'a> {
    path: &'a PathBuf,
    spec: RunSpec,
    variable: usize,
}

/// The command line that makes most of the program at `path` depend on its input.
fn best_usage<'a>(
    project: &Project,
    built: &Built,
    path: &'a PathBuf,
    common: &RunSpec,
    probes: &[Input],
) -> Result<Option<Usage<'a>>> {
    let mut best: Option<Usage> = None;
    for line in COMMAND_LINES {
        let spec = RunSpec { arguments: line.split_whitespace().map(Into::into).collect(), ..common.clone() };
        let Ok(program) = project.lab.open(&built.shell.out.join(file_name(path)), &spec) else { continue };
        let reaches = project.lab.each(&program, ("command lines tried", TIME), &[()], |runner, ()| {
            seeds::probe(runner, &Framing::default(), probes)
        })?;
        program.target.close();
        let variable =
            reaches.iter().find(|reach| reach.depends_on_input()).map_or(0, |reach| reach.variable());
        // A longer command line must gain a tenth.
        if 10 * variable > 11 * best.as_ref().map_or(0, |best| best.variable) {
            best = Some(Usage { path, spec, variable });
        }
    }
    Ok(best)
}

/// Adds the programs that are worth it to the `draft`. `valid` has samples that a harness gets far on.
pub(super) fn add(
    project: &Project,
    built: &Built,
    has_shared_libraries: bool,
    valid: Vec<Input>,
    draft: &mut Draft,
) -> Result<()> {
    let variables = Vec::from_iter(has_shared_libraries.then(|| ("LD_LIBRARY_PATH".into(), "lib".into())));
    let common = RunSpec { variables, ..RunSpec::default() };
    let probes = [
        &valid[..valid.len().min(PROBES)],
        &project.samples.probes(PROBES),
        &[b"a".as_slice().into(), b"".as_slice().into()],
    ]
    .concat();
    let started = std::time::Instant::now();
    let (mut usages, mut idle, mut untried) = (Vec::new(), Vec::new(), Vec::new());
    for (nth, path) in built.programs.iter().enumerate() {
        if nth >= MAX_TRIED || started.elapsed() > TIME {
            untried.push(file_name(path));
            continue;
        }
        log::info!("trying the program {}", file_name(path));
        built.shell.run(&format!("cp {} \"$OUT/\"", shell_word(path)))?;
        best_usage(project, built, path, &common, &probes)?
            .map_or_else(|| idle.push(file_name(path)), |usage| usages.push(usage));
    }
    usages.sort_by_key(|usage| std::cmp::Reverse(usage.variable));
    let lesser =
        Vec::from_iter(usages.drain(usages.len().min(MAX_KEPT)..).map(|usage| file_name(usage.path)));
    for Usage { path, spec, .. } in usages {
        let name = draft.new_name(&project.tree, &file_name(path));
        let program = project.lab.open(&built.shell.out.join(file_name(path)), &spec)?;
        let seeds = Seeds::choose(project, &program, &Framing::default())?;
        let arguments = Vec::from_iter(spec.arguments.iter().map(|argument| argument.to_string_lossy()));
        draft.build += &format!("cp {} \"$OUT/{name}\"\n", shell_word(path));
        draft.settings += &format!("\n[targets.\"{name}\"]\nargs = {arguments:?}\n# fuzz_options = true\n");
        draft.settings += if has_shared_libraries { "env = { LD_LIBRARY_PATH = \"lib\" }\n" } else { "" };
        let usage =
            if arguments.is_empty() { "< @@".into() } else { command_line(&arguments).replace("'@@'", "@@") };
        draft.add_target(project, &name, Origin::Program, format!("{name} {usage}"), Some(seeds));
    }
    for (names, reason) in [
        (idle, "no sample affects their coverage under a common command line"),
        (lesser, "others reach more"),
        (untried, "there was no time to try them"),
    ] {
        if !names.is_empty() {
            draft.note(format!("these programs are no targets, since {reason}: {}", names.join(", ")));
        }
    }
    Ok(())
}
