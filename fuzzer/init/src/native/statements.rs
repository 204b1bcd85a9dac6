//! Writes a sequence of calls as a function in C or C++. A trial runs the very text that the harness gets, but for its notes.

use super::api::types::{Base, Type};
use super::api::{Api, Form, Function, Parameter};
use super::compiler::Language;
use super::sequence::{Argument, Product, Release, Sequence, Step, Success};
use super::source::head;
use crate::names::{Words, unused};

/// The most times that a step is repeated, and the elements of an array that a function may fill.
const MAX_ROUNDS: usize = 500;
const BUFFER_LEN: usize = 16384;
/// No variable may have one of these names.
const RESERVED: &str = "data size text path input sink settings generated auto bool case char class const default delete double enum file float \
    for if int long namespace new operator private public register return short signed static string struct switch template this type union \
    void errno free index stat time";

/// `text` as the given type. It is cast unless C and C++ both take it as it is.
fn cast(text: &str, ty: &Type, plain: &[&str]) -> String {
    if plain.contains(&&*ty.spelling) { text.into() } else { format!("({}){text}", ty.spelling) }
}

fn declaration(spelling: &str, name: &str) -> String {
    format!("{spelling}{}{name}", if spelling.ends_with('*') { "" } else { " " })
}

/// A variable that holds a step's product.
#[derive(Debug, Clone, Default)]
struct Object {
    name: String,
    pointers: usize,
}

impl Object {
    /// The object as an argument of type `ty`.
    fn passed_as(&self, ty: &Type) -> String {
        let operator = if ty.pointers > self.pointers {
            "&"
        } else if ty.pointers < self.pointers && ty.base != Base::Void {
            "*"
        } else {
            ""
        };
        format!("{operator}{}", self.name)
    }
}

/// Writes the body of one harness.
struct Writer<'a> {
    api: &'a Api,
    language: Language,
    /// The step whose outcome is noted, in a trial.
    noted: Option<&'a Step>,
    /// What the names of its callbacks end in, so that many harnesses can share a file.
    suffix: String,
    callbacks: String,
    text: String,
    depth: usize,
    names: Vec<String>,
    settings: usize,
    /// The products of the steps on the way to the present one.
    scope: Vec<Object>,
}

impl Writer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref();
        self.depth -= usize::from(line.starts_with('}'));
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth));
        self.depth += usize::from(line.ends_with('{'));
    }

    fn new_name(&mut self, wanted: &str) -> String {
        let is_taken = |name: &str| {
            self.names.iter().any(|own| own == name)
                || self.api.types.has(name)
                || self.api.functions.iter().any(|one| one.name == name)
        };
        let is_reserved = RESERVED.split(' ').any(|word| word == wanted);
        let name = unused(&if is_reserved { format!("the_{wanted}") } else { wanted.into() }, is_taken);
        self.names.push(name.clone());
        name
    }

    /// A name for a variable of type `ty`, which is passed for a parameter that has these `words`.
    fn name_for(&mut self, words: &Words, ty: &Type) -> String {
        let of_type = match &ty.base {
            Base::Record(name) => Words::of(name)
                .0
                .into_iter()
                .rfind(|word| word.len() > 2 && !["struct", "tag", "ptr", "rec", "type"].contains(&&**word)),
            _ => None,
        };
        self.new_name(
            &Some(words.0.join("_")).filter(|name| name.len() > 2).or(of_type).unwrap_or("result".into()),
        )
    }

    fn setting(&mut self) -> String {
        self.settings += 1;
        format!("settings[{}]", self.settings - 1)
    }

    /// Declares what `argument` needs, and returns it with the name of its variable if it has one.
    fn argument(&mut self, argument: &Argument, Parameter { words, ty }: &Parameter) -> (String, String) {
        let as_enum =
            |text: String| if matches!(ty.base, Base::Enum(_)) { cast(&text, ty, &[]) } else { text };
        let text = match argument {
            Argument::Data => cast("data", ty, &["const void *", "const uint8_t *", "const unsigned char *"]),
            Argument::DataEnd => {
                cast("(data + size)", ty, &["const void *", "const uint8_t *", "const unsigned char *"])
            }
            Argument::Size if !ty.is_writable() => {
                cast("size", ty, &["size_t", "const size_t", "std::size_t"])
            }
            Argument::Text if ty.base == Base::Text => "std::string(text, size)".into(),
            Argument::Path if ty.base == Base::Text => "path".into(),
            Argument::Text => cast("text", ty, &["const char *", "char *", "void *"]),
            Argument::Path => cast("path", ty, &["const char *"]),
            Argument::Stream => "input".into(),
            Argument::Sink => "sink".into(),
            Argument::Object(depth) => self.scope[*depth].passed_as(ty),
            Argument::Capacity if !ty.is_writable() => BUFFER_LEN.to_string(),
            Argument::Output | Argument::Capacity | Argument::Size => {
                let name = self.name_for(words, ty);
                let value = match ty.target() {
                    _ if *argument == Argument::Capacity => BUFFER_LEN.to_string(),
                    _ if *argument == Argument::Size => "size".into(),
                    Type { pointers: 1.., .. } => "NULL".into(),
                    Type { base: Base::Integer | Base::Float | Base::Bool, .. } => "0".into(),
                    _ => if self.language == Language::C { "{0}" } else { "{}" }.into(),
                };
                self.line(format!("{} = {value};", declaration(&ty.pointee, &name)));
                return (format!("{}{name}", if ty.is_reference { "" } else { "&" }), name);
            }
            Argument::Callback(value) => {
                let Base::Function(result, parameters) = &ty.base else {
                    return ("NULL".into(), String::new());
                };
                let name = self.new_name("callback") + &self.suffix;
                let (list, uses): (Vec<_>, String) = (parameters.iter().zip('a'..))
                    .map(|(spelling, name)| {
                        (declaration(spelling, &name.to_string()), format!(" (void){name};"))
                    })
                    .unzip();
                let list = if list.is_empty() { "void".into() } else { list.join(", ") };
                let statement = value.map(|value| format!(" return {value};")).unwrap_or_default();
                self.callbacks +=
                    &format!("static {}({list}) {{{uses}{statement} }}\n\n", declaration(result, &name));
                name
            }
            Argument::Buffer => {
                let name = self.new_name("buffer");
                self.line(format!(
                    "static {} {name}[{BUFFER_LEN}];",
                    if ty.base == Base::Void { "char" } else { &ty.pointee }
                ));
                name
            }
            Argument::Constant(text) | Argument::Setting { first: text, .. } if text == "0" => {
                as_enum(text.clone())
            }
            Argument::Constant(text) if text.starts_with('"') => cast(text, ty, &["const char *"]),
            Argument::Constant(text) | Argument::Setting { first: text, .. } => text.clone(),
            Argument::OneOf(constants) if constants.iter().all(|constant| constant.len() == 1) => {
                format!("{} & 1", self.setting())
            }
            Argument::OneOf(constants) => {
                let name = self.new_name("choices");
                let spelling = ty.spelling.trim_start_matches("const ");
                self.list(&format!("static const {spelling} {name}[] = {{"), constants, ", ", "};");
                format!("{name}[{} % {}]", self.setting(), constants.len())
            }
            Argument::AnyOf(flags) => {
                let (name, setting) = (self.new_name("flags"), self.setting());
                self.list(&format!("uint32_t {name} = {setting} & ("), flags, " | ", ");");
                as_enum(name)
            }
        };
        (text, String::new())
    }

    /// Writes `items` between `start` and `end`, on several lines if they are many.
    fn list(&mut self, start: &str, items: &[String], separator: &str, end: &str) {
        let lines = Vec::from_iter(items.chunks(3).map(|chunk| chunk.join(separator)));
        let line_break = format!("{}\n{}", separator.trim_end(), "  ".repeat(self.depth + 2));
        self.line(format!("{start}{}{end}", lines.join(&line_break)));
    }

    fn call(&self, function: &Function, arguments: &[String], object: Option<&Object>) -> String {
        match object.filter(|_| function.form == Form::Method) {
            Some(Object { name, pointers }) => format!(
                "{name}{}{}({})",
                if *pointers > 0 { "->" } else { "." },
                function.name,
                arguments[1..].join(", ")
            ),
            None => format!("{}({})", function.name, arguments.join(", ")),
        }
    }

    fn release(&mut self, product: Option<&Product>, object: &Object, is_after_success: bool) {
        let Some(Product { release: Some(release), ty, .. }) =
            product.filter(|product| product.needs_success == is_after_success)
        else {
            return;
        };
        let line = match *release {
            Release::Free => format!("free({});", object.name),
            Release::Delete => format!("delete {};", object.name),
            Release::Call(index) => {
                let function = &self.api.functions[index];
                let taken = &function.parameters[0].ty;
                let argument = if ty.is_const {
                    cast(&object.passed_as(taken), taken, &[])
                } else {
                    object.passed_as(taken)
                };
                let errors = function.parameters[1..].iter().map(|_| "NULL".into());
                format!(
                    "{};",
                    self.call(function, &Vec::from_iter([argument].into_iter().chain(errors)), Some(object))
                )
            }
        };
        self.line(line);
    }

    /// Writes the call of `step`, and returns its product and the variable of its status.
    fn invocation(&mut self, step: &Step, is_noted: bool) -> (Object, Option<String>) {
        let function = &self.api.functions[step.function];
        let (arguments, variables): (Vec<_>, Vec<_>) = step
            .arguments
            .iter()
            .zip(&function.parameters)
            .map(|(argument, parameter)| self.argument(argument, parameter))
            .unzip();
        let this = if let Some(Argument::Object(depth)) = step.arguments.first() {
            self.scope.get(*depth)
        } else {
            None
        };
        let call = self.call(function, &arguments, this);
        let is_released = step.product.as_ref().is_some_and(|product| product.release.is_some());
        let is_used = is_noted || is_released || step.repeats || !step.then.is_empty();
        let mut object = Object {
            name: String::new(),
            pointers: step.product.as_ref().map_or(0, |product| product.ty.pointers),
        };
        let spelling = if self.language == Language::C { &*function.result.spelling } else { "auto" };
        match &step.product {
            Some(Product { parameter: None, ty, .. }) if is_used => {
                object.name = self.name_for(&Words::default(), ty);
                self.line(match function.form {
                    Form::Constructor if arguments.is_empty() => {
                        format!("{} {};", function.name, object.name)
                    }
                    Form::Constructor => {
                        format!("{} {}({});", function.name, object.name, arguments.join(", "))
                    }
                    _ => format!("{} = {call};", declaration(spelling, &object.name)),
                });
                return (object, None);
            }
            Some(Product { parameter: Some(index), .. }) => object.name.clone_from(&variables[*index]),
            _ => {}
        }
        let needs_status = is_noted && function.result.is_status() || is_used && step.success.is_some();
        let status = needs_status.then(|| self.new_name("status"));
        self.line(
            status
                .as_ref()
                .map_or(format!("{call};"), |status| format!("{} = {call};", declaration(spelling, status))),
        );
        (object, status)
    }

    fn step(&mut self, step: &Step) {
        let is_noted = self.noted.is_some_and(|noted| std::ptr::eq(noted, step));
        if step.repeats {
            let round = self.new_name("round");
            self.line(format!("for (int {round} = 0; {round} < {MAX_ROUNDS}; {round}++) {{"));
        }
        let (object, status) = self.invocation(step, is_noted);
        status
            .iter()
            .filter(|_| is_noted)
            .for_each(|status| self.line(format!("kraken_note_status((long long){status});")));
        let is_number = self.api.functions[step.function].result.is_value(&Base::Integer);
        let tests = status.zip(step.success).map(|(status, success)| match success {
            Success::Zero if is_number || self.language == Language::C => {
                (format!("{status} == 0"), format!("{status} != 0"))
            }
            Success::Positive if is_number || self.language == Language::C => {
                (format!("{status} > 0"), format!("{status} <= 0"))
            }
            Success::Zero => (format!("(int){status} == 0"), format!("(int){status} != 0")),
            Success::Positive => (format!("(int){status} > 0"), format!("(int){status} <= 0")),
        });
        let product = step.product.as_ref();
        let is_released = |on_success| {
            product.is_some_and(|product| product.release.is_some() && product.needs_success == on_success)
        };
        let has_inner = !step.then.is_empty() || is_released(true);
        let tests_pointer = object.pointers > 0 && (has_inner || is_released(false) || is_noted);
        if tests_pointer {
            self.line(format!("if ({}) {{", object.name));
            is_noted.then(|| self.line("kraken_note_product();"));
        }
        let inner_test = tests.as_ref().filter(|_| has_inner);
        inner_test.iter().for_each(|(success, _)| self.line(format!("if ({success}) {{")));
        self.scope.push(object.clone());
        step.then.iter().for_each(|next| self.step(next));
        self.scope.pop();
        self.release(product, &object, true);
        inner_test.iter().for_each(|_| self.line("}"));
        self.release(product, &object, false);
        tests_pointer.then(|| self.line("}"));
        if step.repeats {
            self.line(format!(
                "if ({}) break;",
                tests.map_or(format!("!{}", object.name), |(_, failure)| failure)
            ));
            self.line("}");
        }
    }
}

/// The function that makes the calls of `sequence`, after its callbacks. In a trial it is the `candidate` of that number.
pub(super) fn function(
    api: &Api,
    language: Language,
    sequence: &Sequence,
    candidate: Option<usize>,
) -> String {
    let mut writer = Writer {
        api,
        language,
        noted: candidate.map(|_| sequence.at(&sequence.newest)),
        suffix: candidate.map(|number| format!("_of_{number}")).unwrap_or_default(),
        callbacks: String::new(),
        text: String::new(),
        depth: 1,
        names: Vec::new(),
        settings: 0,
        scope: Vec::new(),
    };
    if sequence.settings_len() > 0 {
        writer.line("// The last bytes choose the flags and the modes.");
        writer.line(format!("uint32_t settings[{}];", sequence.settings_len() / 4));
        [
            "if (size < sizeof settings) return 0;",
            "size -= sizeof settings;",
            "memcpy(settings, data + size, sizeof settings);",
            "",
        ]
        .iter()
        .for_each(|line| writer.line(line));
    }
    sequence.needs_bytes.then(|| writer.line("if (size == 0) return 0;"));
    let forms = [
        (
            Argument::Stream,
            "FILE *input = fmemopen((void *)data, size, \"rb\");\n  if (!input) return 0;",
            "fclose(input);",
        ),
        (
            Argument::Path,
            "const char *path = input_as_file(data, size);\n  if (!path) return 0;",
            "remove(path);",
        ),
        (Argument::Text, "char *text = input_as_text(data, size);", "free(text);"),
        (Argument::Sink, "FILE *sink = fopen(\"/dev/null\", \"w\");", "fclose(sink);"),
    ];
    // These stand outside the `try`, so that an exception leaks none of them.
    let forms = Vec::from_iter(forms.iter().filter(|form| sequence.has(&form.0)));
    forms.iter().for_each(|form| writer.line(form.1));
    (language == Language::Cxx).then(|| writer.line("try {"));
    writer.step(&sequence.first);
    if language == Language::Cxx {
        ["} catch (...) {", "// A library may refuse an input with an exception.", "}"]
            .iter()
            .for_each(|line| writer.line(line));
    }
    forms.iter().rev().for_each(|form| writer.line(form.2));
    writer.line("return 0;");
    format!(
        "{}{} {{\n{}}}\n",
        writer.callbacks,
        head(language, candidate),
        writer.text.replace("\n  \n", "\n\n")
    )
}
