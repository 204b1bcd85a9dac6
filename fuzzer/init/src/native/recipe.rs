//! Recognises a project's build systems, and says how each builds it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use kraken_os::text::shell_word;
use regex::Regex;

use super::SOURCES;
use super::shell::words;
use crate::names::Words;
use crate::tree::{Tree, file_name, has_extension, is_product};

/// A build file may lie this many folders down.
const MAX_DEPTH: usize = 2;
/// The most build systems that are tried.
const MAX_RECIPES: usize = 4;
/// A project that has more source files than this is not compiled without a build system.
const MAX_LOOSE_SOURCES: usize = 60;
/// An option that has one of these words builds something that no target needs.
const NEEDLESS: &str = "test testing example doc docs documentation benchmark bench fuzzer";

/// One way to build the project. Its commands run in a copy of the sources.
#[derive(Debug, Clone)]
pub(super) struct Recipe {
    /// What the user calls it.
    pub name: &'static str,
    /// The programs that it needs.
    pub tools: &'static [&'static str],
    pub configure: String,
    pub build: String,
    /// The flags that make `build` go on after an error.
    pub keep_going: &'static str,
    /// It prints what would be installed, and installs nothing.
    pub list_installed: String,
}

/// The names of the options that `pattern` finds in `text`, each with the value that suits fuzzing. Other options are left out.
fn options(pattern: &Regex, text: &str) -> BTreeSet<(String, bool)> {
    let value = |name: &str| {
        let words = Words::of(name);
        if words.has("no disable skip without") {
            words.has(NEEDLESS).then_some(true)
        } else if words.has("static") && words.has("shared") {
            None
        } else if words.has("static")
            && words.has("build enable lib libs")
            && !words.has("runtime crt link exe")
        {
            Some(true)
        } else {
            (words.has(NEEDLESS) || words.has("shared") && !words.has("memory")).then_some(false)
        }
    };
    pattern.captures_iter(text).filter_map(|option| Some((option[1].into(), value(&option[1])?))).collect()
}

fn cmake(tree: &Tree, folder: &Path) -> Recipe {
    static OPTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?im)^\s*\w*option\s*\(\s*(\w+)\s").expect("the pattern is valid"));
    let mut options = options(&OPTION, &tree.text(folder.join("CMakeLists.txt")));
    options.extend(["BUILD_SHARED_LIBS", "BUILD_TESTING"].map(|name| (name.into(), false)));
    let option =
        |(name, is_on): (String, bool)| format!(" \\\n  -D{name}={}", if is_on { "ON" } else { "OFF" });
    Recipe {
        name: "CMake",
        tools: &["cmake", "make"],
        // A debug build has the assertions, and `$CFLAGS` optimise it.
        configure: format!(
            "cmake -S {} -B fuzz-build -G 'Unix Makefiles' -DCMAKE_BUILD_TYPE=Debug -DCMAKE_POLICY_VERSION_MINIMUM=3.5{}",
            shell_word(folder),
            String::from_iter(options.into_iter().map(option))
        ),
        build: "make -C fuzz-build -j\"$(nproc)\"".into(),
        keep_going: "-k",
        list_installed: "find fuzz-build -name cmake_install.cmake -exec cat {} +".into(),
    }
}

fn meson(tree: &Tree, folder: &Path) -> Recipe {
    static OPTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"option\(\s*'([\w-]+)',\s*type\s*:\s*'boolean'").expect("the pattern is valid")
    });
    let text = tree.text(folder.join("meson_options.txt")) + &tree.text(folder.join("meson.options"));
    let options = options(&OPTION, &text).into_iter().map(|(name, is_on)| format!(" -D{name}={is_on}"));
    Recipe {
        name: "Meson",
        tools: &["meson", "ninja"],
        configure: format!(
            "meson setup fuzz-build {} --buildtype=plain --default-library=static --wrap-mode=nodownload \\\n  -Dwerror=false -Db_lundef=false{}",
            shell_word(folder),
            String::from_iter(options)
        ),
        build: "ninja -C fuzz-build".into(),
        keep_going: "-k 0",
        list_installed: "cat fuzz-build/meson-info/intro-installed.json".into(),
    }
}

/// The command `make` for `folder`.
fn make(folder: &Path) -> String {
    if folder == Path::new(".") { "make".into() } else { format!("make -C {}", shell_word(folder)) }
}

/// A `configure` script, which these commands `prepare`.
fn autotools(tree: &Tree, folder: &Path, prepare: &str, tools: &'static [&'static str]) -> Recipe {
    let is_autoconf = ["configure.ac", "configure.in"].iter().any(|name| tree.has(folder.join(name)));
    // A script that is written by hand may refuse an option that it does not know.
    let configure =
        format!("{prepare}./configure{}", if is_autoconf { " --disable-shared --enable-static" } else { "" });
    Recipe {
        name: "autotools",
        tools,
        configure: if folder == Path::new(".") {
            configure
        } else {
            format!("(cd {} && {configure})", shell_word(folder))
        },
        build: format!("{} -j\"$(nproc)\"", make(folder)),
        keep_going: "-k",
        list_installed: format!("{} -n -k install DESTDIR=\"$WORK/install\"", make(folder)),
    }
}

fn makefile(folder: &Path) -> Recipe {
    let make = make(folder);
    Recipe {
        name: "its Makefile",
        tools: &["make"],
        configure: format!(
            "{make} clean >/dev/null 2>&1 || true\n# The flags are a part of the compiler, since the Makefile may set its own."
        ),
        build: format!("{make} -j\"$(nproc)\" CC=\"$CC $CFLAGS\" CXX=\"$CXX $CXXFLAGS\""),
        keep_going: "-k",
        list_installed: format!("{make} -n -k install DESTDIR=\"$WORK/install\""),
    }
}

/// Compiles the source files that have no `main` into a library.
fn loose_sources(tree: &Tree) -> Option<Recipe> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^(int\s+)?main\s*\(|LLVMFuzzerTestOneInput").expect("the pattern is valid")
    });
    let sources = Vec::from_iter(
        tree.with_extension(SOURCES).filter(|path| is_product(path) && !ENTRY.is_match(&tree.text(path))),
    );
    let headers = Vec::from_iter(tree.with_extension("h hh hpp").filter(|path| is_product(path)));
    (sources.len() <= MAX_LOOSE_SOURCES && !headers.is_empty()).then_some(())?;
    let folders = BTreeSet::from_iter(
        headers.iter().filter_map(|header| header.parent()).map(|folder| Path::new(".").join(folder)),
    );
    let includes = String::from_iter(folders.iter().map(|folder| format!(" -I{}", shell_word(folder))));
    let compile = |extensions: &str, compiler: &str| {
        let own = words(sources.iter().filter(|path| has_extension(path, extensions)));
        let command = format!("{compiler}{includes} -c \"$source\" -o \"fuzz-build/${{source//\\//-}}.o\"");
        if own.is_empty() { String::new() } else { format!("\nfor source in {own}; do\n  {command}\ndone") }
    };
    Some(Recipe {
        name: "the compiler alone",
        tools: &["ar"],
        configure: format!(
            "mkdir -p fuzz-build{}{}",
            compile("c", "$CC $CFLAGS"),
            compile("cc cpp cxx", "$CXX $CXXFLAGS")
        ),
        build: "ar rcs fuzz-build/libproject.a fuzz-build/*.o".into(),
        keep_going: "",
        list_installed: String::new(),
    })
}

impl Recipe {
    /// The ways in which the project may be built, the likeliest first.
    pub(super) fn all(tree: &Tree) -> Vec<Self> {
        const FILES: [&str; 8] = [
            "CMakeLists.txt",
            "meson.build",
            "configure",
            "configure.ac",
            "configure.in",
            "GNUmakefile",
            "Makefile",
            "makefile",
        ];
        let rank = |path: &PathBuf| {
            let depth = path.iter().count() - 1;
            let rank = FILES
                .iter()
                .position(|name| *name == file_name(path))
                .filter(|_| depth <= MAX_DEPTH && is_product(path))?;
            let folder = if depth == 0 { Path::new(".") } else { path.parent()? };
            // A build file below one of its own kind is only a part of that.
            let is_part =
                folder.ancestors().skip(1).any(|above| depth > 0 && tree.has(above.join(FILES[rank])));
            (!is_part).then(|| (depth, rank, folder.to_owned()))
        };
        let recipe = |(_, rank, folder): (usize, usize, PathBuf)| match FILES[rank] {
            "CMakeLists.txt" => Some(cmake(tree, &folder)),
            "meson.build" => Some(meson(tree, &folder)),
            "configure" => {
                let is_executable = which::which(tree.root.join(&folder).join("configure")).is_ok();
                Some(autotools(
                    tree,
                    &folder,
                    if is_executable { "" } else { "chmod +x configure && " },
                    &["make"],
                ))
            }
            "configure.ac" | "configure.in" => {
                Some(autotools(tree, &folder, "autoreconf -fi && ", &["autoreconf", "make"]))
            }
            _ => (!tree.has(folder.join("configure"))).then(|| makefile(&folder)),
        };
        let files = BTreeSet::from_iter(tree.files.iter().filter_map(rank));
        files.into_iter().filter_map(recipe).take(MAX_RECIPES).chain(loose_sources(tree)).collect()
    }

    /// The command that builds as much as can be built.
    pub(super) fn build_what_can_be(&self) -> String {
        format!("{} {} || true", self.build, self.keep_going)
    }
}

#[test]
fn the_build_files_at_the_top_come_first_and_needless_parts_are_turned_off() {
    let folder = tempfile::tempdir().unwrap();
    let cmake = "option(A_BUILD_TESTS \"\" ON)\r\nOPTION (A_NO_DOCS \"\")\r\noption(A_SHARED_LIBS \"\")\r\noption(A_FAST \"\")";
    for (path, content) in [
        ("Makefile", ""),
        ("configure.ac", ""),
        ("src/Makefile", ""),
        ("tests/meson.build", ""),
        ("build/cmake/CMakeLists.txt", cmake),
    ] {
        std::fs::create_dir_all(folder.path().join(path).with_file_name("")).unwrap();
        std::fs::write(folder.path().join(path), content).unwrap();
    }
    let recipes = Recipe::all(&Tree::read(folder.path()).unwrap());
    assert_eq!(
        Vec::from_iter(recipes.iter().map(|recipe| recipe.name)),
        ["autotools", "its Makefile", "CMake"]
    );
    let options = Vec::from_iter(recipes[2].configure.split(" \\\n  ").skip(1));
    assert_eq!(
        options,
        [
            "-DA_BUILD_TESTS=OFF",
            "-DA_NO_DOCS=ON",
            "-DA_SHARED_LIBS=OFF",
            "-DBUILD_SHARED_LIBS=OFF",
            "-DBUILD_TESTING=OFF"
        ]
    );
}
