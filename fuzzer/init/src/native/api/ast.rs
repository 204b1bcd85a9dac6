//! Takes the declarations out of clang's syntax tree.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use clang_ast::{SourceLocation, SourceRange};
use serde::Deserialize;

use super::types::TypeNames;
use super::{Form, Function, Parameter};
use crate::names::Words;

/// Expressions in headers can be nested very deeply.
const STACK_SIZE: usize = 256 << 20;
/// A namespace that has one of these words is no part of the API.
const HIDDEN: &str = "detail impl internal private std";

type Node = clang_ast::Node<Fields>;

/// The kinds of node that matter here, by clang's names.
#[derive(Debug, Default, PartialEq, Deserialize)]
enum Kind {
    AccessSpecDecl,
    CXXConstructorDecl,
    CXXMethodDecl,
    CXXRecordDecl,
    CompoundStmt,
    ConstantExpr,
    DeprecatedAttr,
    EnumConstantDecl,
    EnumDecl,
    FunctionDecl,
    LinkageSpecDecl,
    NamespaceDecl,
    ParmVarDecl,
    RecordDecl,
    TypeAliasDecl,
    TypedefDecl,
    UnavailableAttr,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spelling {
    qual_type: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    #[serde(default)]
    kind: Kind,
    loc: Option<SourceLocation>,
    /// Clang prints a file only where it changes, so every place must be read.
    #[serde(rename = "range")]
    _range: Option<SourceRange>,
    name: Option<String>,
    mangled_name: Option<String>,
    #[serde(rename = "type")]
    ty: Option<Spelling>,
    storage_class: Option<String>,
    tag_used: Option<String>,
    scoped_enum_tag: Option<String>,
    access: Option<String>,
    value: Option<serde_json::Value>,
    init: Option<String>,
    complete_definition: Option<bool>,
    variadic: Option<bool>,
    explicitly_deleted: Option<bool>,
}

/// A function, before the names of all types are known.
struct Declared<'a> {
    node: &'a Node,
    /// The namespaces and classes around it, each followed by `::`.
    scope: String,
    /// Whether the last of those is a class.
    is_member: bool,
    file: Arc<str>,
    line: usize,
}

/// What the headers declare.
#[derive(Debug, Default)]
pub(super) struct Declarations {
    pub types: TypeNames,
    pub functions: Vec<Function>,
    /// Each namespace with each header that opens it.
    pub namespaces: BTreeSet<(String, usize)>,
    /// The names of the enums in public headers, each with its header and its line.
    pub public_enums: Vec<(String, usize, usize)>,
}

struct Reader<'a, HeaderOf> {
    declarations: Declarations,
    functions: Vec<Declared<'a>>,
    header_of: HeaderOf,
}

fn spelling(node: &Node) -> &str {
    node.kind.ty.as_ref().map_or("", |ty| &ty.qual_type)
}

fn has_child(node: &Node, kinds: &[Kind]) -> bool {
    node.inner.iter().any(|child| kinds.contains(&child.kind.kind))
}

/// The value that an enum's constant is given, if it is given one.
fn value_of(node: &Node) -> Option<i128> {
    let own = node.kind.value.as_ref().filter(|_| node.kind.kind == Kind::ConstantExpr);
    own.and_then(|value| value.as_str()?.parse().ok()).or_else(|| value_of(node.inner.first()?))
}

impl<'a, HeaderOf: FnMut(&str) -> Option<usize>> Reader<'a, HeaderOf> {
    fn read(&mut self, parent: &'a Node, scope: &str) {
        let is_member = parent.kind.kind == Kind::CXXRecordDecl;
        let mut is_public = parent.kind.tag_used.as_deref() != Some("class");
        for (index, node) in parent.inner.iter().enumerate() {
            let place = node.kind.loc.as_ref().and_then(|place| place.expansion_loc.as_ref());
            let (file, line) = place.map_or(("".into(), 0), |place| (place.file.clone(), place.line));
            let next = parent.inner.get(index + 1).filter(|next| next.kind.kind == Kind::TypedefDecl);
            // A type that has no name takes that of the typedef which follows it.
            let alias = next.filter(|next| {
                spelling(next).contains("(unnamed")
                    || spelling(next).split(' ').next_back() == next.kind.name.as_deref()
            });
            let name = node
                .kind
                .name
                .clone()
                .or(alias.and_then(|alias| alias.kind.name.clone()))
                .unwrap_or(format!("{file}:{line}"));
            match node.kind.kind {
                Kind::AccessSpecDecl => is_public = node.kind.access.as_deref() == Some("public"),
                _ if !is_public => {}
                Kind::LinkageSpecDecl => self.read(node, scope),
                Kind::NamespaceDecl if node.kind.name.is_none() || Words::of(&name).has(HIDDEN) => {}
                Kind::NamespaceDecl if let Some(header) = (self.header_of)(&file) => {
                    self.declarations.namespaces.insert((format!("{scope}{name}"), header));
                    self.read(node, &format!("{scope}{name}::"));
                }
                Kind::TypedefDecl | Kind::TypeAliasDecl => {
                    let target = match spelling(node).split_once("(unnamed") {
                        Some((_, rest)) => {
                            format!("struct {name}{}", rest.rsplit(')').next().unwrap_or_default())
                        }
                        None => spelling(node).into(),
                    };
                    self.declarations.types.typedefs.insert(name, target);
                }
                Kind::EnumDecl => {
                    self.read_enum(node, name, if is_member { scope } else { "" }, (&file, line))
                }
                Kind::RecordDecl | Kind::CXXRecordDecl => {
                    self.declarations.types.unnamed.extend(node.kind.name.is_none().then(|| name.clone()));
                    *self.declarations.types.records.entry(name.clone()).or_default() |=
                        node.kind.complete_definition == Some(true);
                    if node.kind.kind == Kind::CXXRecordDecl && (self.header_of)(&file).is_some() {
                        self.read(node, &format!("{scope}{name}::"));
                    }
                }
                // A method that is defined outside its class has been declared in it.
                Kind::CXXMethodDecl | Kind::CXXConstructorDecl if !is_member => {}
                Kind::FunctionDecl | Kind::CXXMethodDecl | Kind::CXXConstructorDecl => {
                    self.functions.push(Declared { node, scope: scope.into(), is_member, file, line });
                }
                _ => {}
            }
        }
    }

    fn read_enum(&mut self, node: &Node, name: String, scope: &str, (file, line): (&str, usize)) {
        let scope =
            if node.kind.scoped_enum_tag.is_some() { format!("{scope}{name}::") } else { scope.into() };
        let mut constants: Vec<(String, i128)> = Vec::new();
        for constant in node.inner.iter().filter(|child| child.kind.kind == Kind::EnumConstantDecl) {
            let value = value_of(constant).unwrap_or(constants.last().map_or(0, |last| last.1 + 1));
            constants.push((format!("{scope}{}", constant.kind.name.as_deref().unwrap_or_default()), value));
        }
        self.declarations
            .public_enums
            .extend((self.header_of)(file).map(|header| (name.clone(), header, line)));
        self.declarations.types.enums.entry(name).or_default().extend(constants);
    }

    fn function(&mut self, Declared { node, scope, is_member, file, line }: Declared) -> Option<Function> {
        let Fields { name, mangled_name, storage_class, variadic, explicitly_deleted, .. } = &node.kind;
        let name = name.as_ref().filter(|name| !name.starts_with('_') && !name.starts_with("operator"))?;
        let is_usable = variadic.is_none()
            && explicitly_deleted.is_none()
            && !has_child(node, &[Kind::DeprecatedAttr, Kind::UnavailableAttr]);
        let header = (self.header_of)(&file).filter(|_| is_usable)?;
        let types = &self.declarations.types;
        // The parameters that have defaults are left to those.
        let declared = node
            .inner
            .iter()
            .filter(|child| child.kind.kind == Kind::ParmVarDecl && child.kind.init.is_none());
        let mut parameters = Vec::from_iter(declared.map(|child| {
            Parameter::new(child.kind.name.as_deref().unwrap_or_default(), types.read(spelling(child)))
        }));
        let class = scope.trim_end_matches(':');
        let (form, name, result) = match spelling(node).split_once('(')?.0.trim() {
            _ if node.kind.kind == Kind::CXXConstructorDecl => (Form::Constructor, class.into(), class),
            result if is_member && storage_class.is_none() => {
                parameters.insert(0, Parameter::new("", types.read(&format!("{class} *"))));
                (Form::Method, name.clone(), result)
            }
            result => (Form::Free, format!("{scope}{name}"), result),
        };
        Some(Function {
            words: Words::of(name.rsplit("::").next()?),
            symbol: mangled_name.clone()?,
            is_inline: has_child(node, &[Kind::CompoundStmt]) || form == Form::Constructor,
            result: types.read(result),
            name,
            form,
            parameters,
            header,
            line,
        })
    }
}

/// Reads the tree that clang has printed as `json`. `header_of` gives the number of a public header, by its path.
pub(super) fn read(json: &[u8], header_of: impl FnMut(&str) -> Option<usize> + Send) -> Result<Declarations> {
    let read = || {
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        deserializer.disable_recursion_limit();
        let unit = Node::deserialize(&mut deserializer).context("cannot read clang's syntax tree")?;
        let mut reader = Reader { declarations: Declarations::default(), functions: Vec::new(), header_of };
        reader.read(&unit, "");
        let functions = std::mem::take(&mut reader.functions)
            .into_iter()
            .filter_map(|declared| reader.function(declared))
            .collect();
        Ok(Declarations { functions, ..reader.declarations })
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(STACK_SIZE)
            .spawn_scoped(scope, read)?
            .join()
            .expect("reading the headers panicked")
    })
}
