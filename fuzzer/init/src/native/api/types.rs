//! Reads a type as clang prints it, as far as that tells what can be passed for it.

use std::collections::{HashMap, HashSet};

use crate::names::Words;

/// A chain of typedefs is followed this far.
const MAX_TYPEDEFS: usize = 16;

/// What is left of a type without its pointers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) enum Base {
    Void,
    Bool,
    /// An element of a string.
    Char,
    /// An element of binary data.
    Byte,
    Integer,
    Float,
    Enum(String),
    /// A struct, a class, or a handle that is declared as a pointer to `void`.
    Record(String),
    File,
    /// `std::string` or `std::string_view`.
    Text,
    /// A function, by the spellings of its result and of its parameters.
    Function(String, Vec<String>),
    /// An array, a template, or anything else that is not understood.
    #[default]
    Other,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Type {
    pub base: Base,
    pub pointers: usize,
    /// Whether the base is constant.
    pub is_const: bool,
    pub is_reference: bool,
    /// Whether the compiler knows its base only as `void`.
    pub is_untyped: bool,
    /// How the header writes it.
    pub spelling: String,
    /// How to write what it points or refers to.
    pub pointee: String,
}

impl Type {
    /// The type of a variable that a function can fill through a parameter of this type.
    pub(crate) fn target(&self) -> Self {
        let pointers = self.pointers.saturating_sub(usize::from(!self.is_reference));
        Self { pointers, is_reference: false, spelling: self.pointee.clone(), ..self.clone() }
    }

    pub(crate) fn is_value(&self, base: &Base) -> bool {
        self.base == *base && self.pointers == 0 && !self.is_reference
    }

    /// Whether a function can write through it.
    pub(crate) fn is_writable(&self) -> bool {
        self.pointers + usize::from(self.is_reference) > usize::from(self.is_const)
    }

    /// Whether it points to bytes or characters.
    pub(crate) fn is_bytes(&self) -> bool {
        self.pointers == 1 && matches!(self.base, Base::Void | Base::Char | Base::Byte)
    }

    /// Whether a function that returns it may tell of its success by that.
    pub(crate) fn is_status(&self) -> bool {
        self.pointers == 0 && matches!(self.base, Base::Bool | Base::Integer | Base::Enum(_))
    }
}

/// The names of types, each without its namespace.
#[derive(Debug, Default)]
pub(crate) struct TypeNames {
    pub typedefs: HashMap<String, String>,
    /// The constants of each enum, with their values.
    pub enums: HashMap<String, Vec<(String, i128)>>,
    /// Whether each struct or class has its definition in the headers.
    pub records: HashMap<String, bool>,
    /// The structs that have their names only from a typedef.
    pub unnamed: HashSet<String>,
}

fn built_in(words: &[&str]) -> Option<Base> {
    let has = |word| words.contains(&word);
    Some(match words.last()?.rsplit("::").next()? {
        "void" => Base::Void,
        "bool" | "_Bool" => Base::Bool,
        "char" if has("unsigned") || has("signed") => Base::Byte,
        "char" => Base::Char,
        "float" | "double" => Base::Float,
        "int" | "long" | "short" | "unsigned" | "size_t" => Base::Integer,
        "FILE" | "_IO_FILE" => Base::File,
        "string" | "string_view" if words.last()?.starts_with("std::") => Base::Text,
        _ => return None,
    })
}

/// Reads a pointer to a function, unless one of its own types has brackets.
fn function(text: &str) -> Option<Base> {
    let (result, rest) = text.split_once("(*)(")?;
    let parameters = rest.strip_suffix(')').filter(|list| !list.contains(['(', '[', '<', '.']))?;
    let parameters = parameters.split(", ").filter(|parameter| !["", "void"].contains(parameter));
    Some(Base::Function(result.trim().into(), parameters.map(String::from).collect()))
}

impl TypeNames {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.typedefs.contains_key(name) || self.records.contains_key(name) || self.enums.contains_key(name)
    }

    /// Reads the type that clang prints as `spelling`.
    pub(crate) fn read(&self, spelling: &str) -> Type {
        let mut ty = Type { spelling: spelling.into(), ..Type::default() };
        let (mut text, mut aliases) = (spelling, Vec::new());
        while aliases.len() < MAX_TYPEDEFS {
            if text.contains(['(', '[', '<']) || text.contains("&&") {
                ty.pointers += usize::from(text.contains("(*"));
                return Type { base: function(text).unwrap_or_default(), ..ty };
            }
            let (head, tail) = text.split_at(text.find(['*', '&']).unwrap_or(text.len()));
            if let Some(last) = text.rfind(['*', '&']).filter(|_| ty.pointee.is_empty()) {
                ty.pointee = text[..last].trim().into();
            }
            let mut words = Vec::from_iter(head.split_whitespace());
            ty.is_const = words.contains(&"const") || ty.is_const && tail.is_empty();
            ty.pointers += tail.matches('*').count();
            ty.is_reference |= tail.contains('&');
            words.retain(|word| !["const", "volatile", "restrict", "__restrict"].contains(word));
            let name = words.last().and_then(|word| word.rsplit("::").next()).unwrap_or_default();
            ty.base = match (built_in(&words), self.typedefs.get(name)) {
                (Some(base), _) => base,
                (_, Some(target)) if words.len() == 1 && !aliases.contains(&name) => {
                    aliases.push(name);
                    text = target;
                    continue;
                }
                _ if self.enums.contains_key(name) => Base::Enum(name.into()),
                _ if self.records.contains_key(name) || words.first() == Some(&"struct") => {
                    Base::Record(name.into())
                }
                _ => Base::Other,
            };
            break;
        }
        // Clang prints a struct that has no name as if it had that of its typedef.
        if matches!(&ty.base, Base::Record(name) if self.unnamed.contains(name)) {
            ty.pointee = ty.pointee.replace("struct ", "");
        }
        Type { is_untyped: ty.base == Base::Void, base: meant_by(&aliases, ty.base.clone()), ..ty }
    }
}

/// What a library means by a type with this `base`, to judge by the names of its `aliases`.
fn meant_by(aliases: &[&str], base: Base) -> Base {
    let has = |list| aliases.iter().any(|alias| Words::of(alias).has(list));
    match (&base, aliases.last()) {
        (Base::Integer | Base::Byte | Base::Char, _) if has("bool boolean gboolean") => Base::Bool,
        (Base::Byte, _) if has("char") && !has("u unsigned") => Base::Char,
        (Base::Void, Some(&alias))
            if !has("void voidpc voidpf lpvoid pvoid pointer gpointer gconstpointer ptr data buffer") =>
        {
            Base::Record(alias.into())
        }
        _ => base,
    }
}

#[test]
fn typedefs_are_followed_and_their_names_are_heeded() {
    let typedefs = [
        ("docPtr", "doc *"),
        ("doc", "struct _doc"),
        ("myChar", "unsigned char"),
        ("uint8_t", "unsigned char"),
        ("my_handle", "void *"),
        ("voidp", "void *"),
        ("my_bool", "int"),
        ("mode", "enum mode"),
        ("circle", "circle"),
        ("callback", "void (*)(int)"),
    ];
    let names = TypeNames {
        typedefs: typedefs.map(|(name, target)| (name.into(), target.into())).into(),
        enums: [("mode".into(), Vec::new())].into(),
        ..TypeNames::default()
    };
    for (spelling, base, pointers, is_const, pointee) in [
        ("const docPtr", Base::Record("_doc".into()), 1, false, "doc"),
        ("docPtr *restrict", Base::Record("_doc".into()), 2, false, "docPtr"),
        ("const myChar *const", Base::Char, 1, true, "const myChar"),
        ("const uint8_t *", Base::Byte, 1, true, "const uint8_t"),
        ("my_handle", Base::Record("my_handle".into()), 1, false, "void"),
        ("voidp", Base::Void, 1, false, "void"),
        ("my_bool", Base::Bool, 0, false, ""),
        ("ns::mode", Base::Enum("mode".into()), 0, false, ""),
        ("const std::string &", Base::Text, 0, true, "const std::string"),
        ("callback", Base::Function("void".into(), vec!["int".into()]), 1, false, ""),
        ("circle", Base::Other, 0, false, ""),
    ] {
        let ty = names.read(spelling);
        assert_eq!(
            (ty.base, ty.pointers, ty.is_const, &*ty.pointee),
            (base, pointers, is_const, pointee),
            "{spelling}"
        );
    }
}
