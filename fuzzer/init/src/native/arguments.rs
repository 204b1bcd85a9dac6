//! Decides what may be passed for each parameter, from its type and its name.
//!
//! The input goes only where a function plainly takes one. An index, a size or a pointer whose contract is unknown never comes
//! from it, and a function that needs one is mostly not called at all.

use super::api::types::{Base, Type};
use super::api::{self, Api, Function, Parameter, flags};
use super::sequence::Argument;
use crate::names::{ADDRESS, PATH, READING, Words};

/// The words of a parameter that gives the length of another.
const LENGTH: &str = "len length size sz n nb nbytes bytes cb count cnt num items capacity cap max maxlen avail buflen bufsize datalen datasize srclen";
/// The words of a parameter that receives a result.
const OUTPUT: &str = "out output dst dest destination target result outbuf";
/// The words of a number that must fit some memory or some state.
const BOUND: &str = "width height stride pitch offset pos position row col column x y w h frames depth bits fd handle descriptor id";
/// The words of a number that is true or false.
const SWITCH: &str = "is has use enable allow require strict recover recurse recursive deep pretty format formatted final last done terminate sensitive";
/// The words of a string that a function can do without.
const OPTIONAL: &str = "encoding charset base opts options optstr indent prefix";
/// The words of a function that writes something out.
pub(super) const WRITING: &str = "write save dump print fprint emit serialize output put flush export store";
/// The words of a callback that gives something to its caller, or must not return.
const PROVIDING: &str =
    "read reader input get fill seek tell alloc malloc free fatal abort panic resolve load";
/// The most constants that are tried for one parameter of an entry point.
const MAX_CONSTANTS: usize = 3;

/// What a call is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// It makes an object that an entry point needs.
    Constructor,
    /// It takes the input.
    Entry,
    /// It takes what an earlier call has made.
    Consumer,
}

fn constant(text: &str) -> Argument {
    Argument::Constant(text.into())
}

fn is_length(Parameter { words, ty }: &Parameter) -> bool {
    let is_number = ty.base == Base::Integer && ty.pointers + usize::from(ty.is_reference) <= 1;
    is_number
        && !words.has(BOUND)
        && (words.has(LENGTH) || words.0.is_empty() && ty.pointers == 0 && ty.spelling.contains("size"))
}

/// For each parameter, the one that gives its length, if it points to an array.
fn lengths(parameters: &[Parameter]) -> Vec<Option<usize>> {
    let is_array = |index: usize| {
        let Parameter { ty, words } = &parameters[index];
        let has_numbers = ty.pointers == 1 && !ty.is_const && matches!(ty.base, Base::Integer | Base::Float);
        (ty.is_bytes() || has_numbers && !is_length(&parameters[index]))
            && !words.has("user userdata opaque ctx context")
    };
    let shares_word = |array: usize, length: usize| {
        let mut telling = parameters[array].words.0.iter().filter(|word| !["p", "ptr"].contains(&&***word));
        telling.any(|word| parameters[length].words.has(word))
    };
    let rules: [&dyn Fn(usize, usize) -> bool; 3] =
        [&shares_word, &|array, length| length == array + 1, &|array, length| {
            parameters[array].ty.is_bytes() && parameters[length].words.has("len length size capacity bytes")
        }];
    let mut lengths = vec![None; parameters.len()];
    for rule in rules {
        for array in (0..parameters.len()).filter(|&index| is_array(index)) {
            // A length that a function can change is mostly that of its result.
            let is_for_result = |index: usize| {
                parameters[array].ty.is_const
                    && parameters[index].ty.is_writable()
                    && !shares_word(array, index)
            };
            let fits = |index: usize| is_length(&parameters[index]) && !is_for_result(index);
            let found = (0..parameters.len())
                .find(|&index| fits(index) && !lengths.contains(&Some(index)) && rule(array, index));
            lengths[array] = lengths[array].or(found);
        }
    }
    lengths
}

/// The ways in which `function` may take the input. Each has the arguments for one or two parameters.
pub(super) fn feeds(function: &Function) -> Vec<Vec<(usize, Argument)>> {
    let Function { parameters, words: verb, .. } = function;
    let lengths = lengths(parameters);
    let mut feeds = Vec::new();
    for (index, Parameter { words, ty }) in
        parameters.iter().enumerate().filter(|(_, one)| !one.words.has(OUTPUT))
    {
        let is_string = ty.base == Base::Text && !ty.is_writable()
            || ty.base == Base::Char && ty.pointers == 1 && (ty.is_const || verb.has(READING));
        let end = parameters.get(index + 1).filter(|next| next.ty == *ty && next.words.has("end last"));
        match lengths[index] {
            _ if ty.base == Base::File && ty.pointers == 1 && !verb.has(WRITING) => {
                feeds.push(vec![(index, Argument::Stream)])
            }
            // What a function may write to is mostly for its result, if there is an object to take that from.
            Some(_) if !ty.is_const && index > 0 && verb.has("read get print save write") => {}
            Some(length) if ty.is_const && ty.is_bytes() && ty.base != Base::Char => {
                feeds.push(vec![(index, Argument::Data), (length, Argument::Size)])
            }
            _ if words.has(ADDRESS)
                || words.has(OPTIONAL)
                || words.has("mode context ver version err error errmsg") => {}
            Some(length)
                if ty.is_bytes()
                    && (ty.is_const || !parameters[length].ty.is_writable())
                    && !words.has(PATH) =>
            {
                feeds.push(vec![
                    (index, if ty.is_const { Argument::Data } else { Argument::Text }),
                    (length, Argument::Size),
                ]);
            }
            None if ty.is_bytes() && ty.is_const && end.is_some() => {
                feeds.push(vec![(index, Argument::Data), (index + 1, Argument::DataEnd)])
            }
            None if is_string => {
                let names_file =
                    words.has(PATH) || verb.has("file") && (words.0.is_empty() || words.has("name"));
                if (names_file || verb.has("open load read"))
                    && !verb.has(WRITING)
                    && !verb.has("create remove delete")
                {
                    feeds.push(vec![(index, Argument::Path)]);
                }
                feeds.extend((!names_file).then(|| vec![(index, Argument::Text)]));
            }
            _ => {}
        }
    }
    feeds
}

/// Chooses the arguments of one call.
pub(super) struct Binder<'a> {
    pub api: &'a Api,
    pub function: &'a Function,
    pub role: Role,
    /// The types of the products of the steps on the way to the call.
    pub scope: &'a [Option<&'a Type>],
}

impl Binder<'_> {
    /// The arguments that may be given for each parameter, the likeliest first. `feed` says which take the input.
    pub(super) fn choices(&self, feed: &[(usize, Argument)]) -> Option<Vec<Vec<Argument>>> {
        let parameters = &self.function.parameters;
        let mut fixed = vec![None; parameters.len()];
        feed.iter().for_each(|(index, argument)| fixed[*index] = Some(argument.clone()));
        for (array, length) in
            lengths(parameters).into_iter().enumerate().filter_map(|(array, length)| Some((array, length?)))
        {
            if fixed[array].is_none() && !parameters[array].ty.is_const && self.role != Role::Constructor {
                (fixed[array], fixed[length]) = (Some(Argument::Buffer), Some(Argument::Capacity));
            }
        }
        // Each object is passed once, since few functions allow two of their arguments to be the same.
        for (depth, object) in
            self.scope.iter().enumerate().rev().filter_map(|(depth, object)| Some((depth, (*object)?)))
        {
            let takes = |index: &usize| {
                let ty = &parameters[*index].ty;
                matches!(ty.base, Base::Record(_))
                    && ty.base == object.base
                    && ty.pointers <= 1
                    && fixed[*index].is_none()
            };
            if let Some(index) = (0..parameters.len()).find(takes) {
                fixed[index] = Some(Argument::Object(depth));
            }
        }
        let choices = |(fixed, parameter): (Option<Argument>, _)| {
            Some(fixed.map_or_else(|| self.for_parameter(parameter), |fixed| vec![fixed]))
                .filter(|choices| !choices.is_empty())
        };
        fixed.into_iter().zip(parameters).map(choices).collect()
    }

    fn for_parameter(&self, parameter @ Parameter { words, ty }: &Parameter) -> Vec<Argument> {
        let is_consumer = self.role == Role::Consumer;
        let null = Vec::from_iter((ty.pointers > 0 && !ty.is_reference).then(|| constant("NULL")));
        let null_if_first = if is_consumer { Vec::new() } else { null.clone() };
        match (&ty.base, ty.pointers + usize::from(ty.is_reference)) {
            (Base::Bool, 0) => {
                vec![Argument::Setting { first: "0".into(), others: vec!["1".into()], are_flags: false }]
            }
            (Base::Enum(name), 0) => self.for_enum(name),
            (Base::Integer | Base::Byte, 0) => self.for_number(parameter),
            (Base::Char, 1) if ty.is_const && words.has("mode") => {
                vec![constant("\"r\""), constant("\"rb\"")]
            }
            (Base::Char, 1) if ty.is_const && !is_consumer => [vec![constant("\"\"")], null].concat(),
            (Base::Char, 1) if words.has("err error errmsg errbuf") && !ty.is_const => vec![Argument::Buffer],
            (Base::Char, 1) if words.has(OPTIONAL) => null,
            (Base::File, 1) if self.function.words.has(WRITING) || words.has(OUTPUT) => vec![Argument::Sink],
            (Base::Bool | Base::Integer | Base::Float | Base::Enum(_) | Base::Text, 1) if !ty.is_const => {
                vec![Argument::Output]
            }
            (Base::Record(_), 1) if self.can_fill(ty) => [vec![Argument::Output], null_if_first].concat(),
            (Base::Record(_), 1) if words.has("err error alloc allocator") => null,
            (Base::Char | Base::Byte | Base::Void | Base::Record(_), 2)
                if words.has("err error errmsg errptr msg message") =>
            {
                [null, vec![Argument::Output]].concat()
            }
            (Base::Char | Base::Byte | Base::Void | Base::Record(_), 2) => {
                [vec![Argument::Output], null_if_first].concat()
            }
            (Base::Function(result, _), 1) => {
                // A callback that must provide something cannot be idle.
                let provides = Words::of(&ty.spelling).has(PROVIDING)
                    || words.has(PROVIDING)
                    || self.role != Role::Entry;
                let results: &[_] = match self.api.types.read(result) {
                    _ if provides => &[],
                    result if result.is_value(&Base::Void) => &[None],
                    result if result.is_value(&Base::Integer) || result.is_value(&Base::Bool) => {
                        &[Some(1), Some(0)]
                    }
                    _ => &[],
                };
                results.iter().map(|&result| Argument::Callback(result)).chain(null_if_first).collect()
            }
            // The first parameter is what a function works on, so that cannot be left out.
            (Base::Record(_), 1) if std::ptr::eq(parameter, &self.function.parameters[0]) && !ty.is_const => {
                Vec::new()
            }
            (Base::Record(_) | Base::Void | Base::Other, 1) => null_if_first,
            _ => Vec::new(),
        }
    }

    /// Whether the function may be given a zeroed struct of this type, which is then not one that the library allocates.
    fn can_fill(&self, ty: &Type) -> bool {
        let is_complete =
            matches!(&ty.base, Base::Record(name) if self.api.types.records.get(name) == Some(&true));
        let is_allocated = self.api.functions.iter().any(|other| {
            other.result.base == ty.base && other.result.pointers == 1 && !other.result.is_const
        });
        let fills = self.role != Role::Consumer
            || self.function.words.has(READING)
            || self.function.words.has("get info stat query");
        is_complete && !ty.is_const && !is_allocated && fills
    }

    fn for_enum(&self, name: &str) -> Vec<Argument> {
        let constants = &self.api.types.enums[name];
        let is_safe = |constant: &&(String, i128)| {
            let words = Words::of(&constant.0);
            let last = Words(words.0.last().cloned().into_iter().collect());
            !words.has(flags::DANGEROUS)
                && !words.has("num invalid unknown")
                && !last.has("max count last end total min first")
        };
        let safe = constants.iter().filter(is_safe);
        if api::is_flags(name, constants) {
            let others = safe
                .filter(|constant| flags::is_bit(constant.1))
                .map(|constant| constant.0.clone())
                .collect();
            return vec![Argument::Setting { first: "0".into(), others, are_flags: true }];
        }
        let all = Vec::from_iter(safe.map(|constant| constant.0.clone()));
        let setting = |first: &String| {
            let others = all.iter().filter(|other| *other != first).cloned().collect();
            Argument::Setting { first: first.clone(), others, are_flags: false }
        };
        all.iter().take(if self.role == Role::Entry { MAX_CONSTANTS } else { 1 }).map(setting).collect()
    }

    fn for_number(&self, parameter @ Parameter { words, .. }: &Parameter) -> Vec<Argument> {
        let Function { header, line, .. } = *self.function;
        if words.has("flag option opt opts") {
            let family = flags::choose(
                &self.api.families,
                &Words([&self.function.words.0[..], &words.0].concat()),
                (header, line),
            );
            let members = family.into_iter().flat_map(|family| &family.members);
            let others = members.filter(|member| !Words::of(member).has(flags::DANGEROUS)).cloned().collect();
            return vec![Argument::Setting { first: "0".into(), others, are_flags: true }];
        }
        let mut choices = Vec::new();
        if words.has(SWITCH) && !is_length(parameter) {
            choices.push(Argument::Setting { first: "1".into(), others: vec!["0".into()], are_flags: false });
        }
        if self.role == Role::Entry && words.has("offset") {
            choices.push(constant("0"));
        } else if self.role != Role::Consumer && !is_length(parameter) && !words.has(BOUND) {
            let constants = self.api.types.enums.values().flatten().map(|constant| &constant.0);
            let constants = constants.chain(self.api.families.iter().flat_map(|family| &family.members));
            let mut reading = Vec::from_iter(constants.filter(|name| {
                words.has("mode access") && (name.ends_with("_READ") || name.ends_with("_RDONLY"))
            }));
            reading.sort();
            choices.extend(reading.into_iter().take(MAX_CONSTANTS).map(|name| constant(name)));
            // These commonly mean the default, the first, or whichever fits.
            choices
                .extend([constant("0")].into_iter().chain((!words.has("index idx")).then(|| constant("-1"))));
        }
        choices
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `signature` is a name, and parameters that are a type and a name, all after commas.
    fn function(api: &Api, signature: &str) -> Function {
        let mut parts = signature.split(", ");
        let words = Words::of(parts.next().unwrap());
        let parameter = |part: &str| {
            let (ty, name) = part.split_at(part.rfind([' ', '*']).unwrap() + 1);
            Parameter::new(name, api.types.read(ty.trim()))
        };
        Function { words, parameters: parts.map(parameter).collect(), ..Function::default() }
    }

    #[test]
    fn the_input_goes_only_where_one_is_plainly_taken() {
        for (signature, expected) in [
            ("parse, const char *text, size_t len", "[[(0, Data), (1, Size)]]"),
            (
                "unpack, const char *src, char *dst, int packedSize, int dstCapacity",
                "[[(0, Data), (2, Size)]]",
            ),
            ("parse, const char *begin, const char *end", "[[(0, Data), (1, DataEnd)], [(1, Text)]]"),
            ("load, const char *source", "[[(0, Path)], [(0, Text)]]"),
            ("open, const char *filename, const char *mode", "[[(0, Path)]]"),
            ("read, FILE *file", "[[(0, Stream)]]"),
            ("save, const char *path, FILE *file", "[]"),
            ("get, const char *url", "[]"),
            ("new_face, const unsigned char *file_base, long file_size", "[[(0, Data), (1, Size)]]"),
            ("read_tag, struct doc *doc, void *data, size_t size", "[]"),
            ("hash, const unsigned char *key", "[]"),
            ("draw, const void *pixels, int width", "[]"),
        ] {
            assert_eq!(
                format!("{:?}", feeds(&function(&Api::default(), signature))),
                expected,
                "{signature}"
            );
        }
    }

    #[test]
    fn a_consumer_gets_no_index_size_or_pointer_of_unknown_contract() {
        let api = Api::default();
        let doc = api.types.read("struct doc *");
        for (signature, expected) in [
            ("count, const struct doc *doc, int *result", "Some([[Object(0)], [Output]])"),
            (
                "print, struct doc *doc, char *buffer, size_t size, FILE *log",
                "Some([[Object(0)], [Buffer], [Capacity], [Sink]])",
            ),
            ("item, struct doc *doc, int index", "None"),
            ("patch, struct doc *doc, int nPatch, char *buffer", "None"),
            ("name, struct doc *doc, char *buffer", "None"),
            ("samples, struct doc *doc, float *samples, long frames", "None"),
            ("join, struct doc *a, struct doc *b", "None"),
            ("find, struct doc *doc, const char *key", "None"),
        ] {
            let binder = Binder {
                api: &api,
                function: &function(&api, signature),
                role: Role::Consumer,
                scope: &[Some(&doc)],
            };
            assert_eq!(format!("{:?}", binder.choices(&[])), expected, "{signature}");
        }
    }
}
