//! Builds a library again with some lines added to one of its files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::corpus::modified;
use crate::library::Library;
use crate::process::output_of;
use crate::results::empty_folder;

#[derive(Clone, Debug, Hash, PartialEq)]
pub struct Insertion {
    /// Names the folder of the changed build.
    pub name: String,
    /// The path among the sources of a recipe. It begins with the name of a crate.
    pub file: &'static str,
    pub after_line: usize,
    pub code: String,
}

/// The folder in which `harnesses/build` has left the objects and the sources of `program`.
fn build_folder(program: &Path) -> PathBuf {
    program.with_file_name(".build").join(program.file_name().unwrap_or_default())
}

/// The path of a source `file` that `program` was built from.
pub fn source(program: &Path, file: &str) -> PathBuf {
    build_folder(program).join("src").join(file)
}

impl Insertion {
    /// Copies the build of the unchanged program `base`, so that the recipe compiles only the changed file. `shell`
    /// is a bash with the compiler's variables. Returns the changed program.
    pub fn build(&self, library: &Library, base: &Path, mut shell: Command) -> Result<PathBuf> {
        let out = base.with_file_name("changed").join(&self.name);
        let program = out.join(&library.name);
        let (original, changed) = (source(base, self.file), source(&program, self.file));
        let text =
            fs::read_to_string(&original).with_context(|| format!("cannot read {}", original.display()))?;
        let text = self.apply(&text);
        if modified(&program) > modified(base) && fs::read_to_string(&changed).is_ok_and(|old| old == text) {
            return Ok(program);
        }

        eprintln!("Building {} with {}", library.name, self.name);
        let work = build_folder(&program);
        empty_folder(&out)?;
        fs::create_dir(out.join(".build"))?;
        output_of(Command::new("cp").arg("-a").arg(build_folder(base)).arg(&work))?;
        // Each crate is a link into cargo's cache, which must not change.
        let package = self.file.split('/').next().unwrap_or_default();
        fs::remove_file(source(&program, package))?;
        output_of(Command::new("cp").arg("-RLp").args([source(base, package), source(&program, package)]))?;
        fs::write(changed, text)?;
        shell.envs([("SRC", work.join("src")), ("WORK", work), ("OUT", out)]);
        output_of(shell.args(["-eu", "build.sh"]).current_dir(&library.harness))?;
        Ok(program)
    }

    /// `text` with the lines added.
    pub fn apply(&self, text: &str) -> String {
        let offset = text.split_inclusive('\n').take(self.after_line).map(str::len).sum();
        let (before, after) = text.split_at(offset);
        format!("{before}{}\n{after}", self.code)
    }
}

/// A patch that adds the lines of `code` to `file`.
pub fn patch(file: &Path, after_line: usize, code: &str) -> String {
    let added: String = code.lines().map(|line| format!("+{line}\n")).collect();
    let (file, first, count) = (file.display(), after_line + 1, code.lines().count());
    format!("--- {file}\n+++ {file}\n@@ -{after_line},0 +{first},{count} @@\n{added}")
}

#[test]
fn the_code_and_the_patch_agree_on_the_place() {
    for (after_line, code, text, hunk) in [
        (0, "x", "x\na\nb\n", "@@ -0,0 +1,1 @@\n+x\n"),
        (1, "x\ny", "a\nx\ny\nb\n", "@@ -1,0 +2,2 @@\n+x\n+y\n"),
        (2, "x", "a\nb\nx\n", "@@ -2,0 +3,1 @@\n+x\n"),
    ] {
        let insertion = Insertion { name: String::new(), file: "f.c", after_line, code: code.into() };
        assert_eq!(insertion.apply("a\nb\n"), text);
        assert_eq!(patch(Path::new("f.c"), after_line, code), format!("--- f.c\n+++ f.c\n{hunk}"));
    }
}
