//! Tells Atheris scripts from the other Python files beside them, without running any.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kraken_coverage::read_source;
use kraken_targets::languages::python::is_script;
use log::info;

/// The words of a Python file, outside its comments.
#[derive(Debug)]
struct Module<'a> {
    name: &'a str,
    words: Vec<&'a str>,
    imported: Vec<&'a str>,
}

impl<'a> Module<'a> {
    fn new(name: &'a str, text: &'a str) -> Self {
        let words = |line: &'a str| line.split(|c: char| !c.is_alphanumeric() && c != '_');
        let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let imports = code.clone().filter(|line| words(line).any(|word| word == "import"));
        Self { name, words: code.flat_map(words).collect(), imported: imports.flat_map(words).collect() }
    }

    fn starts_fuzzing(&self) -> bool {
        self.words.contains(&"Setup") && self.words.contains(&"Fuzz")
    }

    fn imports(&self, other: &Self) -> bool {
        self.name != other.name && self.imported.contains(&other.name)
    }

    /// Whether it starts fuzzing for those of `all` that import it.
    fn is_starter(&self, all: &[Self]) -> bool {
        self.starts_fuzzing()
            && !self.words.contains(&"__main__")
            && all.iter().any(|other| other.imports(self))
    }

    fn is_atheris_script(&self, all: &[Self]) -> bool {
        !self.is_starter(all)
            && (self.starts_fuzzing() || all.iter().any(|other| self.imports(other) && other.is_starter(all)))
    }
}

/// The Atheris scripts among `files`. If there are any, it names the others. A file that cannot be read is kept, so that it is reported.
pub(super) fn without_helpers(files: &[PathBuf]) -> Vec<PathBuf> {
    let folders = BTreeSet::from_iter(files.iter().map(|file| Path::new(".").join(file).with_file_name("")));
    let beside = folders.iter().flat_map(|folder| python_files(folder));
    let all = Vec::from_iter(files.iter().cloned().chain(beside));
    let texts = Vec::from_iter(all.iter().map(|file| read_source(file.to_str()?)));
    let names = Vec::from_iter(all.iter().map(|file| file.file_stem().unwrap_or_default().to_string_lossy()));
    let modules =
        names.iter().zip(&texts).map(|(name, text)| Module::new(name, text.as_deref().unwrap_or_default()));
    let modules = Vec::from_iter(modules);
    let (scripts, helpers): (Vec<_>, Vec<_>) = (0..files.len())
        .partition(|&index| texts[index].is_none() || modules[index].is_atheris_script(&modules));
    for helper in helpers.into_iter().filter(|_| !scripts.is_empty()) {
        info!("{} is taken for a helper. If it is an Atheris script, name it alone", files[helper].display());
    }
    scripts.into_iter().map(|index| files[index].clone()).collect()
}

fn python_files(folder: &Path) -> Vec<PathBuf> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(files.filter(|file| is_script(file)));
    files.sort();
    files
}

/// The Atheris scripts in `folder`, sorted.
pub fn scripts_in(folder: &Path) -> Vec<PathBuf> {
    without_helpers(&python_files(folder))
}

#[test]
fn a_script_starts_fuzzing_by_itself_or_through_a_helper() {
    let files = [
        ("plain", "atheris.Setup(a, f)\r\natheris.Fuzz()", true),
        ("alias", "from atheris import Setup as S, Fuzz as F", true),
        ("common", "def run(f):\n  atheris.Setup(a, f)\n  atheris.Fuzz()", false),
        ("through", "from common import run\nrun(f)", true),
        ("guarded", "if __name__ == '__main__':\n  atheris.Setup(a, f)\n  atheris.Fuzz()", true),
        ("its_test", "import guarded", false),
        ("remark", "# import common, then Setup() and Fuzz()", false),
    ];
    let modules = files.map(|(name, text, _)| Module::new(name, text));
    for (module, (name, _, expected)) in modules.iter().zip(files) {
        assert_eq!(module.is_atheris_script(&modules), expected, "{name}");
    }
}
