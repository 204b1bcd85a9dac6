//! The flags of `kraken` and of a harness, as their help gives them.

use kraken_tests::assert_as_listed;

use crate::support::{Sandbox, assert_has, expect};

/// The help does not show these aliases of subcommands.
const ALIASES: [(&str, &str); 1] = [("minimise", "minimize")];

/// Returns the entries under `heading` in clap's short help, each on one line.
fn entries(help: &str, heading: &str) -> Vec<String> {
    let mut entries: Vec<String> = Vec::new();
    let section = help.lines().skip_while(|line| *line != heading).skip(1);
    for line in section.take_while(|line| line.is_empty() || line.starts_with(' ')) {
        // An entry begins after two spaces, or after six if it is a flag with no short form.
        if line.starts_with("       ") {
            *entries.last_mut().unwrap() += &format!("  {}", line.trim());
        } else if !line.is_empty() {
            entries.push(line.trim().into());
        }
    }
    entries
}

/// Returns a line for each argument and flag of `command`, and for each of their enumerated values.
fn arguments(command: &str, help: &str) -> Vec<String> {
    let headings = help.lines().filter(|line| line.ends_with(':') && !line.starts_with(' '));
    let headings = headings.filter(|heading| *heading != "Commands:" && !heading.starts_with("Example"));
    let mut lines = vec![command.to_owned()];
    for entry in headings.flat_map(|heading| entries(help, heading)) {
        let (usage, meaning) = entry.split_once("  ").unwrap_or((&entry, ""));
        lines.push(format!("{command} {usage}"));
        let meaning = Vec::from_iter(meaning.split_whitespace()).join(" ");
        if let Some((_, rest)) = meaning.split_once("[possible values: ") {
            let values = rest.split_once(']').unwrap().0.split(", ");
            lines.extend(values.map(|value| format!("{command} {usage} = {value}")));
        }
    }
    lines
}

#[test]
fn the_flags_of_kraken_are_as_listed() {
    let sandbox = Sandbox::new();
    let help = sandbox.kraken(0, "-h");
    let mut lines = arguments("kraken", &help);
    for entry in entries(&help, "Commands:") {
        let name = entry.split(' ').next().unwrap();
        // clap's own subcommand `help` takes no `-h`.
        let help = if name == "help" { String::new() } else { sandbox.kraken(0, &format!("{name} -h")) };
        lines.extend(arguments(&format!("kraken {name}"), &help));
    }
    assert_as_listed("golden/kraken-flags.txt", lines);
    for (alias, name) in ALIASES {
        assert_has(&sandbox.kraken(0, &format!("{alias} -h")), &format!("Usage: kraken {name}"));
    }
}

#[test]
fn the_flags_of_a_harness_are_as_listed() {
    let sandbox = Sandbox::with("programs/picky.c", "");
    let help = expect(0, &mut sandbox.command("./target", "-help=1"));
    let (effective, inert) = help.split_once("Accepted, with no effect: ").unwrap();
    let effective = effective.lines().filter(|line| line.starts_with("  -"));
    let with_defaults = effective.map(|line| line.split_whitespace().next().unwrap().to_owned());
    let inert = inert.lines().next().unwrap().split_whitespace().map(|name| format!("-{name} has no effect"));
    assert_as_listed("golden/harness-flags.txt", with_defaults.chain(inert));
}
