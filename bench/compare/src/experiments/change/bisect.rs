//! Bisects planted regressions in made-up histories, beside `git bisect` with a script that knows the truth.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::planted::Regression;
use crate::experiments::lab::Lab;
use crate::insertion::Insertion;
use crate::options::checkout;
use crate::process::output_of;
use crate::report::{seconds, table};
use crate::results::empty_folder;

const COMMITS: usize = 64;
/// An input for each regression, by the end of its name.
const INPUTS: [(&str, &str); 8] = [
    ("stack-buffer", "string.rep('a', 10, 'sep')"),
    ("hang", "table.remove({1, 2, 3, 4, 5, 6}, 3)"),
    ("deep-stack", "\n\n::elevenchars::"),
    ("global-buffer", "utf8.offset('abcdefgh', -3, 6)"),
    ("heap-buffer", "<?ninechars twenty-three-characters?><a/>"),
    ("use-after-free", "<!--[this is a rather long remark]--><a/>"),
    ("double-free", "<!DOCTYPE a PUBLIC '   0123456789012345678901234567890123456789' 'b'><a/>"),
    (
        "allocation",
        "<!DOCTYPE a [<!ATTLIST a b CDATA 'x' c CDATA 'x' d CDATA 'x' e CDATA 'x' f CDATA 'x' g CDATA 'thirteenchars'>]><a/>",
    ),
];
/// The build script. It keeps objects by their sources' hashes, since a commit changes only one file.
const SCRIPT: &str = r#"flags=(-w -O0 -I. -Ilib -DHAVE_MEMMOVE -DXML_NS -DXML_DTD -DXML_CONTEXT_BYTES=1024 '-DLUA_USER_H="config.h"')
for source in *.c lib/*.c; do
  case ${source##*/} in *_impl.c | *_ns.c | lundump.c | linit.c | lua.c | luac.c) continue ;; esac
  object=$OBJECTS/$(sha1sum < "$source" | cut -c-40).o
  [ -f "$object" ] || $CC $CFLAGS "${flags[@]}" -c "$source" -o "$object"
  objects+=("$object")
done
$CC $CFLAGS $LIB_FUZZING_ENGINE "${objects[@]}" -lm -o "$OUT/target"
"#;

/// What is wrong with the commit at `index`, apart from the regression that comes at `culprit`.
fn flaw(index: usize, culprit: usize) -> &'static str {
    match (index * 7 + culprit) % 9 {
        _ if [0, culprit - 1, culprit, COMMITS - 1].contains(&index) => "",
        0 => "this does not compile;",
        1 => "__builtin_trap();",
        _ => "",
    }
}

fn git(folder: &Path, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.args(["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "commit.gpgSign=false"]);
    output_of(command.args(arguments).current_dir(folder))
}

/// Makes a repository in `folder` in which every commit moves the lines, and that at `culprit` adds `regression`.
fn make_history(lab: &Lab, regression: &Regression, folder: &Path, culprit: usize) -> Result<()> {
    let (harness, insertion) = (checkout().join("harnesses").join(regression.library), &regression.insertion);
    fs::create_dir_all(lab.folder.join("sources"))?;
    output_of(Command::new(checkout().join("harnesses/sources/link.sh")).arg(lab.folder.join("sources")))?;
    let original = lab.folder.join("sources").join(insertion.file);
    empty_folder(folder)?;
    output_of(Command::new("cp").arg("-RL").args([harness.join("."), folder.into()]))?;
    output_of(Command::new("cp").arg("-RL").args([original.with_file_name("."), folder.join("lib")]))?;
    fs::write(folder.join("build.sh"), SCRIPT)?;
    fs::write(folder.join(".gitignore"), "out\nwork\ninput\n")?;
    git(folder, &["init", "-q"])?;
    let text = fs::read_to_string(&original)?;
    for index in 0..COMMITS {
        let bug = if index >= culprit { &insertion.code } else { "" };
        let changed = Insertion { code: format!("{}\n{bug}", flaw(index, culprit)), ..insertion.clone() };
        let path = folder.join("lib").join(original.file_name().unwrap_or_default());
        fs::write(path, "\n".repeat(index) + &changed.apply(&text))?;
        git(folder, &["add", "."])?;
        git(folder, &["commit", "-qm", &index.to_string()])?;
    }
    Ok(())
}

/// The number of commits that `git bisect` tries, if it is told the truth about each.
fn tries_of_git(folder: &Path, culprit: usize) -> Result<usize> {
    let mut printed =
        git(folder, &["bisect", "start", "--no-checkout", "HEAD", &format!("HEAD~{}", COMMITS - 1)])?;
    let mut tries = 0;
    while printed.starts_with("Bisecting") {
        let index: usize = git(folder, &["log", "-1", "--format=%s", "BISECT_HEAD"])?.trim().parse()?;
        let truth = if index < culprit { "good" } else { "bad" };
        printed = git(folder, &["bisect", if flaw(index, culprit).is_empty() { truth } else { "skip" }])?;
        tries += 1;
    }
    git(folder, &["bisect", "reset"]).map(|_| tries)
}

pub fn measure(lab: &Lab) -> Result<String> {
    let mut rows = Vec::new();
    let objects = lab.folder.join("objects");
    empty_folder(&objects)?;
    for (nth, regression) in Regression::chosen(lab)?.iter().enumerate() {
        let name = &regression.insertion.name;
        let Some((_, input)) = INPUTS.iter().find(|(end, _)| name.ends_with(end)) else { continue };
        let (folder, culprit) = (lab.work(&format!("bisect-{name}")), 3 + nth * 23 % (COMMITS - 6));
        make_history(lab, regression, &folder, culprit)?;
        fs::write(folder.join("input"), input)?;
        let kraken = |arguments: &str| {
            lab.command("kraken")
                .args(arguments.split(' '))
                .current_dir(&folder)
                .env("OBJECTS", &objects)
                .output()
        };
        kraken("build build.sh")?;
        let fuzzed = kraken("fuzz out/target -i input -o work -j 1 --runs 2")?;
        let finding = fs::read_dir(folder.join("work/findings")).ok().and_then(|mut all| all.next()?.ok());
        let id = finding.with_context(|| format!("the input does not show {name}: {fuzzed:?}"))?.file_name();
        let started = Instant::now();
        let output = kraken(&format!(
            "bisect {} -o work --script build.sh --good HEAD~{}",
            id.display(),
            COMMITS - 1
        ))?;
        let time = started.elapsed().as_secs_f64();
        let [answer, progress] =
            [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        ensure!(progress.contains("building "), "{progress}");
        let is_right = output.status.success() && answer.ends_with(&format!(" {culprit}\n"));
        let counts = [
            progress.matches("building ").count(),
            progress.matches("skipped, ").count(),
            tries_of_git(&folder, culprit)?,
        ];
        let row = [name.clone(), if is_right { "right" } else { "wrong" }.into()];
        rows.push(
            row.into_iter().chain(counts.map(|count| count.to_string())).chain([seconds(time)]).collect(),
        );
    }
    Ok(table(&["regression", "answer", "builds", "skipped", "builds of git bisect", "seconds"], rows))
}
