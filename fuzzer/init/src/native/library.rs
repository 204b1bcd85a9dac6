//! A built library, with all that is known of it before any harness is tried.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use kraken_coverage::CallGraph;

use super::SOURCES;
use super::api::{Api, Form};
use super::built::{Built, Link};
use super::compiler::Language;
use super::headers::Headers;
use super::source;
use super::trial::Trial;
use crate::Project;
use crate::cover::Edges;
use crate::lab::Framing;
use crate::tree::{Tree, is_auxiliary};

/// The words of a function that prepares the whole library, and those of one that may have to come before that.
const INITIALISING: &str = "init initialize initialise setup startup";
const CONFIGURING: &str = "conf config configure register";
/// A function in a header is taken to have this many edges, since it has none until it is called.
const INLINE_SIZE: usize = 50;

pub(super) struct Library {
    pub built: Built,
    pub headers: Headers,
    pub api: Api,
    pub link: Link,
    /// The symbols that the project's own harnesses need.
    pub called: BTreeSet<String>,
    /// The functions that each harness calls once, before its first input.
    pub set_up: Vec<usize>,
    /// The edges behind each function that the project's own harnesses cannot reach.
    pub behind: Vec<Edges>,
    /// The number of those.
    pub sizes: Vec<usize>,
    /// The number of edges that they can reach.
    pub known_edges: usize,
}

/// The sources of the project's tests, examples and programs, which show how its API is meant to be used.
fn clients(tree: &Tree) -> impl Iterator<Item = String> {
    let sources = tree.with_extension(SOURCES).map(|path| (is_auxiliary(path), tree.text(path)));
    sources.filter(|(is_auxiliary, text)| *is_auxiliary || text.contains("main(")).map(|(_, text)| text)
}

/// Reads the API as C. If that leaves headers out, it is read as C++ too, and that is taken if it offers far more.
fn read_api(built: &Built) -> Result<(Headers, Api)> {
    let read = |language| {
        Headers::find(built, language).and_then(|headers| Ok((Api::read(built, &headers)?, headers)))
    };
    let entries =
        |api: &Api| (0..api.functions.len()).filter(|&index| !api.entries(index).is_empty()).count();
    let (api, mut headers) = read(Language::C)?;
    if !headers.refused.is_empty() || entries(&api) == 0 {
        let (cxx_api, cxx_headers) = read(Language::Cxx)?;
        if entries(&cxx_api) > 2 * entries(&api) {
            return Ok((cxx_headers, cxx_api));
        }
        headers.set_cxx_apart(&cxx_headers);
    }
    Ok((headers, api))
}

impl Library {
    /// Reads the API of the `built` project, whose own harnesses need the symbols that are `called`.
    pub(super) fn read(project: &Project, built: Built, called: BTreeSet<String>) -> Result<Self> {
        log::info!("reading the public headers");
        let (headers, mut api) = read_api(&built)?;
        clients(&project.tree).for_each(|source| api.learn_order(&source));
        let link = built.link(
            api.functions.iter().map(|function| function.symbol.clone()).chain(called.clone()).collect(),
        )?;
        built.shell.run(&link.copy_shared)?;
        let called =
            called.into_iter().filter(|symbol| built.defines(symbol) && !symbol.starts_with("__")).collect();
        let mut library = Self {
            behind: vec![Edges::new(); api.functions.len()],
            sizes: vec![0; api.functions.len()],
            built,
            headers,
            api,
            link,
            called,
            set_up: Vec::new(),
            known_edges: 0,
        };
        if (0..library.sizes.len()).any(|index| !library.api.entries(index).is_empty()) {
            library.survey(project)?;
        }
        Ok(library)
    }

    /// The edges of a trial program that the project's own harnesses can reach, and that so count for nothing.
    pub(super) fn known_in(&self, graph: &CallGraph) -> Edges {
        graph.edges_behind(self.called.iter().map(String::as_str)).into_iter().collect()
    }

    /// The series of calls that may prepare the library: the longest that one of the project's programs makes, and then each function alone.
    fn ways_to_set_up(&self, tree: &Tree) -> Vec<Vec<usize>> {
        let functions = &self.api.functions;
        let is_plain = |index: &usize| {
            functions[*index].parameters.is_empty()
                && functions[*index].form == Form::Free
                && functions[*index].result.pointers == 0
        };
        let with = |words: &'static str| {
            (0..functions.len()).filter(is_plain).filter(move |&index| functions[index].words.has(words))
        };
        let all = BTreeSet::from_iter(with(INITIALISING).chain(with(CONFIGURING)));
        let calls_in = |text: String| {
            let calls = all
                .iter()
                .filter_map(|&index| Some((text.find(&format!("{}()", functions[index].name))?, index)));
            let calls = Vec::from_iter(BTreeSet::from_iter(calls).into_iter().map(|(_, index)| index));
            (text.contains("main(") && with(INITIALISING).any(|index| calls.contains(&index)))
                .then_some(calls)
        };
        let shown = clients(tree).filter_map(calls_in).max_by_key(Vec::len);
        let mut alone = Vec::from_iter(with(INITIALISING));
        alone.sort_by_key(|&index| functions[index].words.0.len());
        shown.into_iter().chain(alone.into_iter().take(3).map(|index| vec![index])).collect()
    }

    /// Links every function to learn its size, and finds the calls that prepare the library.
    fn survey(&mut self, Project { lab, tree, .. }: &Project) -> Result<()> {
        let ways = self.ways_to_set_up(tree);
        let candidate = |(number, way): (usize, &Vec<usize>)| {
            let calls =
                String::from_iter(way.iter().map(|&index| format!("{}(); ", self.api.functions[index].name)));
            format!(
                "{} {{ static int once; if (!once++) {{ {calls}}} return 0; }}\n",
                source::head(self.headers.language, Some(number))
            )
        };
        let candidates = Vec::from_iter(ways.iter().chain([&Vec::new()]).enumerate().map(candidate));
        let symbols = self
            .api
            .functions
            .iter()
            .map(|function| &*function.symbol)
            .filter(|symbol| self.built.defines(symbol));
        let trial = Trial::build(lab, self, &candidates, symbols)?;
        let graph = trial.call_graph()?;
        let known = self.known_in(&graph);
        self.known_edges = known.count_ones(..);
        for (index, function) in self.api.functions.iter().enumerate() {
            let all = graph.edges_behind([&*function.symbol]);
            self.behind[index] = all.iter().copied().filter(|&edge| !known.contains(edge)).collect();
            self.sizes[index] = if all.is_empty() && function.is_inline {
                INLINE_SIZE
            } else {
                self.behind[index].count_ones(..)
            };
        }
        for (index, way) in ways.into_iter().enumerate() {
            let runs = lab.each(&trial.replayer, ("set-ups tried", Duration::MAX), &[()], |runner, ()| {
                runner.run(&Framing::of_candidate(index), b"")
            })?;
            if runs.iter().all(Option::is_some) {
                self.set_up = way;
                break;
            }
        }
        trial.replayer.target.close();
        Ok(())
    }
}
