//! Tells the blockers that are unlikely to be worth any work.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kraken_os::git::Repository;
use regex::Regex;
use serde::Serialize;

use crate::Coverage;
use crate::flow::ControlFlowGraph;
use crate::source_text::SourceText;

/// The folders in which projects keep the code of others.
const FOREIGN_FOLDERS: [&str; 11] = [
    "third_party",
    "third-party",
    "thirdparty",
    "3rdparty",
    "vendor",
    "deps",
    "_deps",
    "external",
    "extern",
    "subprojects",
    ".cargo",
];
/// The handling of an error has at most so many blocks before it joins other code, or leaves its function.
const MAX_HANDLER_BLOCKS: usize = 6;

/// Why a blocker is listed after the others. They are listed in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Minor {
    /// All that it holds back is the handling of an error.
    ErrorCheck,
    /// It is in a dependency's code.
    Dependency,
    /// Only a failed allocation leads there.
    FailedAllocation,
}

impl Minor {
    /// The words for the user.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::ErrorCheck => "it seems to be a plain check for an error",
            Self::Dependency => "it seems to be in a dependency",
            Self::FailedAllocation => "only a failed allocation leads there, which no input can cause",
        }
    }
}

/// Where the code under test lies.
#[derive(Debug)]
pub(crate) struct Project {
    /// The repository of the current folder, unless that has only the harness.
    root: Option<PathBuf>,
    /// Whether any code but the harness is in no folder for the code of others.
    has_own_code: bool,
}

impl Project {
    pub(crate) fn of(flow: &ControlFlowGraph) -> Self {
        let is_entry = |name: &str| name == "LLVMFuzzerTestOneInput" || name.contains("__libfuzzer_sys_run");
        let harnesses = Vec::from_iter(
            flow.scopes.iter().filter(|scope| is_entry(&scope.function)).map(|scope| &scope.file),
        );
        let files = flow.scopes.iter().map(|scope| &scope.file).filter(|file| !harnesses.contains(file));
        let files = files.filter(|file| !kraken_workdir::source_paths::is_toolchain_file(file));
        Self::among(
            &Vec::from_iter(files.map(String::as_str)),
            Repository::around(".".as_ref()).ok().map(|repository| repository.root),
        )
    }

    /// The project that has these source `files` beside its harness, and perhaps this `root`.
    fn among(files: &[&str], root: Option<PathBuf>) -> Self {
        let root = root.filter(|root| files.iter().any(|file| Path::new(file).starts_with(root)));
        let project = Self { root, has_own_code: true };
        Self { has_own_code: files.iter().any(|file| !project.is_dependency(file)), ..project }
    }

    /// Whether the source `file` is a dependency's.
    pub(crate) fn is_dependency(&self, file: &str) -> bool {
        let file = Path::new(file);
        let within = self
            .root
            .as_ref()
            .filter(|_| file.is_absolute())
            .map_or(Ok(file), |root| file.strip_prefix(root));
        let is_foreign =
            |path: &Path| path.iter().any(|folder| FOREIGN_FOLDERS.iter().any(|name| folder == *name));
        self.has_own_code && within.map_or(true, is_foreign)
    }
}

/// Whether a `line` of source reports an error, or returns one.
fn tells_of_error(line: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        let words = r"(?i)error|\berr\b|_err|err_|fail|fatal|abort|panic|throw|assert|warn|invalid|return\s*\(?\s*(-\d|null)";
        Regex::new(words).expect("the pattern is valid")
    });
    WORDS.is_match(line)
}

impl Coverage {
    /// Whether the unreached side that begins with the block `start` only handles an error. It does if its function is named so,
    /// or if it has no branch of its own, and never comes back or says so in its source.
    pub(crate) fn is_error_check(&self, start: usize, text: &mut SourceText) -> bool {
        let ControlFlowGraph { blocks, scopes, .. } = &self.flow;
        let next = |&block: &usize| {
            blocks[block].successors.first().map(|next| next.block).filter(|&next| self.inputs[next] == 0)
        };
        let side = Vec::from_iter(
            std::iter::successors(Some(start), next).take(MAX_HANDLER_BLOCKS + 1).map(|block| &blocks[block]),
        );
        let mut lines = side
            .iter()
            .flat_map(|block| &block.lines)
            .filter_map(|line| text.line(&scopes[line.scope].file, line.number));
        let name = scopes[blocks[start].scope].name().to_lowercase();
        ["error", "warning", "fatal"].iter().any(|end| name.ends_with(end))
            || side.len() <= MAX_HANDLER_BLOCKS
                && side.iter().all(|block| block.branch.is_none())
                && (side.iter().any(|block| block.successors.is_empty() && !block.returns)
                    || lines.any(|line| tells_of_error(&line)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_a_dependencys_only_beside_code_of_the_projects_own() {
        for (files, root, expected) in [
            (["/p/src/a.c", "/p/third_party/z.c", "/zlib/z.c"], Some("/p"), [false, true, true]),
            (["/p/src/a.c", "/p/third_party/z.c", "/zlib/z.c"], None, [false, true, false]),
            (["/vendor/p/a.c", "/vendor/p/b.c", "b.c"], Some("/vendor/p"), [false; 3]),
            (["/.cargo/x/a.rs", "/.cargo/y/a.rs", "/.cargo/y/b.rs"], Some("/p"), [false; 3]),
        ] {
            let project = Project::among(&files, root.map(PathBuf::from));
            assert_eq!(files.map(|file| project.is_dependency(file)), expected, "{files:?}");
        }
    }

    #[test]
    fn an_error_is_known_by_its_words() {
        let lines = [
            "png_error(p, \"bad\");",
            "return -1;",
            "return Err(e);",
            "return parse_body(p);",
            "interrupt = 1;",
        ];
        assert_eq!(lines.map(tells_of_error), [true, true, true, false, false]);
    }
}
