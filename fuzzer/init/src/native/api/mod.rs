//! What a library's public headers offer.

mod ast;
pub(crate) mod flags;
pub(crate) mod types;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use flags::Family;
use regex::Regex;
use types::{Type, TypeNames};

use super::built::Built;
use super::headers::Headers;
use crate::names::{FORBIDDEN, READING, Words};

/// How a function is called.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Form {
    #[default]
    Free,
    /// Its first parameter is its object.
    Method,
    /// Its result is its object.
    Constructor,
}

#[derive(Debug, Clone)]
pub(crate) struct Parameter {
    pub words: Words,
    pub ty: Type,
}

impl Parameter {
    pub(crate) fn new(name: &str, ty: Type) -> Self {
        Self { words: Words::of(name), ty }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Function {
    /// What a call writes.
    pub name: String,
    /// The words of that, less the library's prefix.
    pub words: Words,
    /// What the linker calls it.
    pub symbol: String,
    pub form: Form,
    /// Whether it may be defined in its header.
    pub is_inline: bool,
    pub parameters: Vec<Parameter>,
    pub result: Type,
    /// The index in [`Headers::spellings`] of the header that brings it in, and its line in its own file.
    pub header: usize,
    pub line: usize,
}

impl Function {
    /// Its name, after that of its class.
    pub(crate) fn full_name(&self) -> String {
        match self.form {
            Form::Method => {
                format!("{}::{}", self.parameters[0].ty.pointee.trim_start_matches("const "), self.name)
            }
            _ => self.name.clone(),
        }
    }
}

/// The functions that a harness may call, and what their arguments are made of.
#[derive(Debug, Default)]
pub(crate) struct Api {
    pub functions: Vec<Function>,
    pub types: TypeNames,
    pub families: Vec<Family>,
    /// Each namespace with the spelling of each header that opens it.
    pub namespaces: Vec<(String, String)>,
    /// The pairs of a function that reads and of any other, which one function of the project's tests or programs calls in this order.
    pub read_in_turn: HashSet<(usize, usize)>,
}

impl Api {
    pub(super) fn read(built: &Built, headers: &Headers) -> Result<Self> {
        let print = |arguments| {
            let output = headers.flags.run(built, &headers.source, arguments)?;
            ensure!(output.is_success, "cannot read the public headers: {}", output.cause());
            Ok(output)
        };
        let mut known = HashMap::new();
        let mut header_of = |file: &str| {
            let find = || headers.public.get(&built.shell.copy.join(file).canonicalize().ok()?).copied();
            *known.entry(file.to_owned()).or_insert_with(find)
        };
        let mut families = flags::in_macros(&print("-E -dD")?.text(), &mut header_of);
        let ast::Declarations { types, mut functions, namespaces, public_enums } =
            ast::read(&print("-fsyntax-only -Xclang -ast-dump=json")?.stdout, &mut header_of)?;
        for (name, header, line) in public_enums {
            let bits = types.enums[&name].iter().filter(|(_, value)| flags::is_bit(*value));
            let members = Vec::from_iter(bits.map(|(member, _)| member.clone()));
            families.extend(is_flags(&name, &types.enums[&name]).then_some(Family {
                name,
                members,
                header,
                line,
            }));
        }
        let mut symbols = HashSet::new();
        functions.retain(|function| {
            (function.is_inline || built.defines(&function.symbol)) && symbols.insert(function.symbol.clone())
        });
        let namespaces =
            namespaces.into_iter().map(|(name, header)| (name, headers.spellings[header].clone())).collect();
        let mut api = Self { functions, types, families, namespaces, read_in_turn: HashSet::new() };
        api.drop_prefix();
        api.functions.retain(|function| !function.words.has(FORBIDDEN));
        Ok(api)
    }

    /// Notes what the `source` of a test or a program calls after each function that reads.
    pub(super) fn learn_order(&mut self, source: &str) {
        static CALL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)(\w+)\s*\(").expect("the pattern is valid"));
        let indices = HashMap::<_, _>::from_iter(
            self.functions.iter().zip(0..).map(|(function, index)| (&*function.name, index)),
        );
        for body in source.split("\n}") {
            let mut readers = HashSet::new();
            for &called in CALL.captures_iter(body).filter_map(|call| indices.get(&call[1])) {
                self.read_in_turn.extend(readers.iter().map(|&reader| (reader, called)));
                readers
                    .extend(Some(called).filter(|&index: &usize| self.functions[index].words.has(READING)));
            }
        }
    }

    /// Takes the first word from the functions' names, if many share it. Such a word names the library, whatever else it means.
    fn drop_prefix(&mut self) {
        let first = |function: &Function| {
            function
                .words
                .0
                .first()
                .filter(|_| function.form == Form::Free && function.words.0.len() > 1)
                .cloned()
        };
        let mut counts = HashMap::<_, usize>::new();
        self.functions.iter().filter_map(first).for_each(|word| *counts.entry(word).or_default() += 1);
        let least = (self.functions.len() / 2).max(4);
        for function in self
            .functions
            .iter_mut()
            .filter(|function| first(function).is_some_and(|word| counts[&word] >= least))
        {
            function.words.0.remove(0);
        }
    }
}

/// Whether the enum of this `name` has `constants` that can be joined with `|`.
pub(crate) fn is_flags(name: &str, constants: &[(String, i128)]) -> bool {
    let bits = constants.iter().filter(|(_, value)| flags::is_bit(*value)).count();
    let counts = constants.iter().any(|(_, value)| *value == 3);
    !counts && (bits > 2 || bits > 0 && Words::of(name).has("flag"))
}
