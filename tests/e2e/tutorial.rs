//! Runs the commands in `docs/tutorial.md`, and looks for the output that it shows.

use std::fs;

use crate::support::{Sandbox, checkout, path_with_kraken};

/// Each `sh` block is run. A `text` block has lines of the output before it, with `…` for what varies.
#[test]
fn the_tutorial_works_as_written() {
    let (sandbox, page) = (Sandbox::new(), fs::read_to_string(checkout().join("docs/tutorial.md")).unwrap());
    std::os::unix::fs::symlink(checkout().join("harnesses"), sandbox.path("harnesses")).unwrap();
    let (mut output, mut folder, mut checked) = (String::new(), sandbox.path(""), 0);
    for (language, block) in page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
    {
        if language == "sh" {
            // Exit status 77 is a finding.
            let script = format!("exec 2>&1; trap '[ $? = 77 ] || exit 1' ERR\n{block}\necho; pwd");
            let mut shell = sandbox.command("bash", "-c");
            let result =
                shell.arg(script).current_dir(folder).env("PATH", path_with_kraken()).output().unwrap();
            output = String::from_utf8(result.stdout).unwrap();
            assert!(result.status.success(), "{block} printed:\n{output}");
            folder = output.lines().last().unwrap().into();
        }
        for wanted in block.lines().filter(|_| language == "text") {
            let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
            let matches = |line: &str| {
                wanted
                    .split('…')
                    .try_fold(squeezed(line), |rest, part| Some(rest.split_once(&squeezed(part))?.1.into()))
                    .is_some()
            };
            assert!(output.lines().any(matches), "{wanted:?} is not in:\n{output}");
            checked += 1;
        }
    }
    assert!(checked > 10);
}
