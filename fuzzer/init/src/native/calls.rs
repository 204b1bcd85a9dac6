//! Suggests calls: entry points with what must come before them, what can be done with a result, and what frees it.
//!
//! A suggestion is a list of *variants*, which differ only in how they clean up. The first that is clean is taken.

use super::api::types::{Base, Type};
use super::api::{Api, Form, Function, Parameter};
use super::arguments::{Binder, Role, WRITING, feeds};
use super::sequence::{Argument, Product, Release, Sequence, Step, Success};
use crate::names::READING;

/// The words of a function that frees its argument.
const RELEASING: &str = "free* put drop discard finish destroy delete close release unref decref dispose \
    cleanup fini finalize deinit uninit end done term unload clear dealloc";
/// The words of a function that makes an object.
const MAKING: &str = "new* create* init initialize initialise alloc make open begin start default";
/// The words of a function that changes who owns an object, or that is right only at some times.
const CHANGING: &str = "remove detach attach add append prepend insert replace set push pop take steal move swap merge ref incref \
    retain reset support enable register init initialize lock unlock stop resume";
/// The words of such a function that sets what an object is to read.
const SOURCE: &str = "input buffer source src mem memory data file stream chunk";
/// The most constructors, and the most ways to free an object, that are tried for one type.
const MAX_CONSTRUCTORS: usize = 2;
const MAX_RELEASES: usize = 3;
/// The most calls that are made to prepare an object.
const MAX_PREPARATIONS: usize = 3;

/// The first of each parameter's `choices`, and then each other choice with the first of the rest.
fn combinations(choices: &[Vec<Argument>]) -> Vec<Vec<Argument>> {
    let first = Vec::from_iter(choices.iter().map(|choices| choices[0].clone()));
    let mut all = vec![first.clone()];
    for (index, other) in choices
        .iter()
        .enumerate()
        .flat_map(|(index, choices)| choices[1..].iter().map(move |other| (index, other)))
    {
        all.push([&first[..index], std::slice::from_ref(other), &first[index + 1..]].concat());
    }
    // A function that can do without one string can often do without all.
    let null = Argument::Constant("NULL".into());
    let has_null = |choices: &Vec<Argument>| choices.contains(&null) && choices[0] != Argument::Output;
    let bare = Vec::from_iter(
        choices.iter().map(|choices| if has_null(choices) { null.clone() } else { choices[0].clone() }),
    );
    all.extend((!all.contains(&bare)).then_some(bare));
    all
}

/// What a call of `function` with these `arguments` makes.
fn product(function: &Function, arguments: &[Argument]) -> Option<Product> {
    let outputs = arguments
        .iter()
        .zip(&function.parameters)
        .enumerate()
        .filter(|(_, (argument, _))| **argument == Argument::Output);
    let outputs = outputs.map(|(index, (_, parameter))| {
        (Some(index), parameter.ty.target(), parameter.words.has("err error"))
    });
    let result = &function.result;
    let all = [(None, result.clone(), false)]
        .into_iter()
        .filter(|_| !result.is_reference && result.base != Base::Other)
        .chain(outputs);
    let objects = all.filter(|(_, ty, _)| ty.pointers > 0 || matches!(ty.base, Base::Record(_)));
    let (parameter, ty, _) =
        objects.min_by_key(|(_, ty, is_error)| (*is_error, ty.is_const, ty.pointers == 0))?;
    Some(Product { parameter, ty, release: None, needs_success: false })
}

impl Api {
    /// The ways in which an object of type `ty` may be freed, the likeliest first.
    fn releases(&self, ty: &Type, maker: &Function) -> Vec<Release> {
        let is_record = matches!(ty.base, Base::Record(_));
        let frees = |function: &Function| {
            let [only, others @ ..] = &function.parameters[..] else { return false };
            let is_optional =
                |other: &Parameter| other.ty.pointers > usize::from(!other.words.has("err error status"));
            let is_same = only.ty.base == ty.base && only.ty.pointers.abs_diff(ty.pointers) <= 1;
            function.words.has(RELEASING)
                && (!function.words.has("write save") || maker.words.has("write save"))
                && others.iter().all(is_optional)
                && (is_same || only.ty.base == Base::Void && only.ty.pointers == 1 && ty.pointers > 0)
        };
        let mut calls =
            Vec::from_iter((0..self.functions.len()).filter(|&index| frees(&self.functions[index])));
        calls.sort_by_key(|&index| {
            let Function { words, parameters, .. } = &self.functions[index];
            (
                parameters[0].ty.base != ty.base,
                words.has("clear end done finish put drop"),
                words.0.len() - words.shared_with(&maker.words),
            )
        });
        let mut releases = Vec::from_iter(calls.into_iter().take(MAX_RELEASES).map(Release::Call));
        let is_class = self
            .functions
            .iter()
            .any(|function| function.form == Form::Constructor && function.result.base == ty.base);
        releases.extend((ty.pointers > 0 && is_class).then_some(Release::Delete));
        releases.extend((ty.pointers > 0 && !is_record).then_some(Release::Free));
        releases.retain(|_| (!ty.is_const || is_record) && maker.form != Form::Constructor);
        releases
    }

    /// Whether `function` may take the object that `maker` has made. A library may have one type of handle, a pointer to `void`, for
    /// several kinds of object. Each kind then has its own function that frees it, and only the names tell them apart.
    fn fits(&self, function: &Function, maker: &Step) -> bool {
        let Some(Product { ty, .. }) = maker.product.as_ref().filter(|made| made.ty.is_untyped) else {
            return true;
        };
        let frees = |other: &&Function| {
            other.words.has(RELEASING)
                && other.parameters.len() == 1
                && other.parameters[0].ty.base == ty.base
        };
        self.functions.iter().filter(frees).count() < 2
            || function.words.0.first() == self.functions[maker.function].words.0.first()
    }

    /// The series of calls that may have to come between making an `object` and giving it the input. They turn on all of something.
    fn preparations(&self, object: Option<&Type>) -> Vec<Vec<Step>> {
        let prepares = |function: &Function| {
            let takes_only = matches!(&function.parameters[..], [only] if Some(&only.ty.base) == object.map(|ty| &ty.base));
            takes_only && function.words.has("all") && function.words.has("support enable register add")
        };
        let functions = (0..self.functions.len())
            .filter(|&index| prepares(&self.functions[index]))
            .take(MAX_PREPARATIONS);
        let steps = Vec::from_iter(functions.map(|function| Step {
            function,
            arguments: vec![Argument::Object(0)],
            ..Step::default()
        }));
        let singly = steps.iter().map(|step| vec![step.clone()]);
        [Vec::new()].into_iter().chain(singly).chain((steps.len() > 1).then(|| steps.clone())).collect()
    }

    /// Whether the types allow `step` to change an object that it is given.
    pub(super) fn may_change(&self, step: &Step) -> bool {
        let mut passed = step.arguments.iter().zip(&self.functions[step.function].parameters);
        passed.any(|(argument, parameter)| {
            matches!(argument, Argument::Object(_)) && parameter.ty.is_writable()
        })
    }

    /// Whether `step` may read on in an object: its name says so, or it fills something and can fail.
    pub(super) fn may_read(&self, step: &Step) -> bool {
        let Function { words, result, .. } = &self.functions[step.function];
        let fills = [Argument::Output, Argument::Buffer].iter().any(|room| step.arguments.contains(room));
        self.may_change(step) && (words.has(READING) || result.is_status() && (fills || words.has("get")))
    }

    /// The variants of one call.
    fn variants(&self, function: usize, arguments: Vec<Argument>, role: Role) -> Vec<Step> {
        let called = &self.functions[function];
        let plain = Step { function, product: product(called, &arguments), arguments, ..Step::default() };
        let Some(product) = &plain.product else { return vec![plain] };
        let releases = self.releases(&product.ty, called);
        let freed = |release, success: Option<Success>| Step {
            product: Some(Product {
                release: Some(release),
                needs_success: success.is_some(),
                ..product.clone()
            }),
            success,
            ..plain.clone()
        };
        let mut variants = Vec::from_iter(releases.iter().map(|&release| freed(release, None)));
        // What a consumer returns mostly belongs to its argument.
        variants.insert(
            if role == Role::Consumer && product.parameter.is_none() { 0 } else { variants.len() },
            plain.clone(),
        );
        if let Some(&release) = releases.first().filter(|_| called.result.is_status()) {
            variants.extend([Success::Zero, Success::Positive].map(|success| freed(release, Some(success))));
        }
        variants
    }

    /// The likeliest calls that make an object of this `base` from nothing, each with its variants.
    fn constructors(&self, base: &Base) -> Vec<Vec<Step>> {
        let call = |(index, function): (usize, &Function)| {
            (function.form == Form::Constructor || function.form == Form::Free && function.words.has(MAKING))
                .then_some(())?;
            let choices = Binder { api: self, function, role: Role::Constructor, scope: &[] }.choices(&[])?;
            let arguments = combinations(&choices).into_iter().max_by_key(|all| {
                (
                    product(function, all).is_some_and(|made| made.ty.base == *base),
                    !all.contains(&Argument::Constant("\"\"".into())),
                    !all.contains(&Argument::Constant("-1".into())),
                )
            })?;
            product(function, &arguments).filter(|made| made.ty.base == *base).map(|_| (index, arguments))
        };
        let mut calls = Vec::from_iter(self.functions.iter().enumerate().filter_map(call));
        calls.sort_by_key(|(index, arguments)| (arguments.len(), self.functions[*index].words.0.len()));
        calls
            .into_iter()
            .take(MAX_CONSTRUCTORS)
            .map(|(index, arguments)| self.variants(index, arguments, Role::Constructor))
            .collect()
    }

    /// The suggestions for a harness that hands its input to the function which has this `index`.
    pub(super) fn entries(&self, index: usize) -> Vec<Vec<Sequence>> {
        let function = &self.functions[index];
        let feeds = feeds(function);
        let only_stores = function.words.has(CHANGING)
            && !function.words.has(SOURCE)
            && !function.words.has("parse decode load");
        if feeds.is_empty() || function.words.has(RELEASING) || only_stores {
            return Vec::new();
        }
        let objects = function
            .parameters
            .iter()
            .filter(|one| matches!(one.ty.base, Base::Record(_)) && one.ty.pointers <= 1);
        let mut befores = objects
            .map(|one| self.constructors(&one.ty.base))
            .find(|found| !found.is_empty())
            .unwrap_or_default();
        if befores.is_empty() && function.form != Form::Method {
            befores.push(Vec::new());
        }
        let mut suggestions = Vec::new();
        for (before, feed) in befores.iter().flat_map(|before| feeds.iter().map(move |feed| (before, feed))) {
            let scope =
                Vec::from_iter(before.first().map(|step| step.product.as_ref().map(|product| &product.ty)));
            let choices = Binder { api: self, function, role: Role::Entry, scope: &scope }.choices(feed);
            for arguments in choices.as_deref().map(combinations).unwrap_or_default() {
                let steps = self.variants(index, arguments, Role::Entry);
                for between in self.preparations(scope.first().copied().flatten()) {
                    let sequence = |before: Option<&Step>, step: &Step| {
                        Sequence::nested(before.into_iter().chain(&between).chain([step]).cloned().collect())
                    };
                    let mut variants =
                        Vec::from_iter(steps.iter().map(|step| sequence(before.first(), step)));
                    variants.extend(before.iter().skip(1).map(|before| sequence(Some(before), &steps[0])));
                    suggestions.push(variants);
                }
            }
        }
        suggestions
    }

    /// The suggestions for a call of the function that has this `index`, after the step of `sequence` at the end of `way`. It
    /// must take the product of that step, or of one on the way there if the step `shares` those.
    pub(super) fn consumers(
        &self,
        sequence: &Sequence,
        (way, shares): (&[usize], bool),
        index: usize,
    ) -> Vec<Vec<Step>> {
        let function = &self.functions[index];
        let scope = Vec::from_iter(
            sequence.along(way).into_iter().map(|step| step.product.as_ref().map(|product| &product.ty)),
        );
        let takes = |object: &Type| function.parameters.iter().any(|one| one.ty.base == object.base);
        if function.words.has(RELEASING)
            || function.words.has(CHANGING)
            || !scope.iter().flatten().any(|object| takes(object))
        {
            return Vec::new();
        }
        let Some(choices) = Binder { api: self, function, role: Role::Consumer, scope: &scope }.choices(&[])
        else {
            return Vec::new();
        };
        let arguments = combinations(&choices).swap_remove(0);
        let makers = sequence.along(way);
        if arguments.iter().any(
            |argument| matches!(argument, Argument::Object(depth) if !self.fits(function, makers[*depth])),
        ) {
            return Vec::new();
        }
        // If the step has made an object of the input, the earlier objects hold nothing of that, unless they can read on.
        let has_object =
            scope[way.len()].is_some_and(|made| made.pointers > 0 && matches!(made.base, Base::Record(_)));
        let shares = shares && (!has_object || function.words.has("next read step decode"));
        let is_new = |argument: &Argument| matches!(argument, Argument::Object(depth) if shares || *depth == way.len());
        let has_room =
            [Argument::Sink, Argument::Buffer, Argument::Output].iter().any(|room| arguments.contains(room));
        // Without that, it writes to a terminal, or to something that was opened for reading.
        if !arguments.iter().any(is_new)
            || function.words.has(WRITING) && !has_room && function.result.pointers == 0
        {
            return Vec::new();
        }
        let once = self.variants(index, arguments, Role::Consumer);
        // Two functions that read from one object are often alternatives, such as a scanner and a parser.
        let is_rival = |step: &Step| {
            let reads_same = self.functions[step.function].words.has(READING)
                && step.arguments.first() == once[0].arguments.first();
            reads_same && !step.takes_input() && !self.read_in_turn.contains(&(step.function, index))
        };
        if self.may_read(&once[0]) && sequence.steps().any(is_rival) {
            return Vec::new();
        }
        let repeated = |success: Option<Success>| {
            let fitting = once.iter().filter(|step| step.success.is_none() || step.success == success);
            fitting.map(|step| Step { repeats: true, success, ..step.clone() }).collect()
        };
        let mut suggestions = vec![once.clone()];
        if function.words.has(READING) && function.result.is_status() {
            suggestions.extend([Some(Success::Positive), Some(Success::Zero)].map(repeated));
        } else if function.words.has("next read") && function.result.pointers > 0 {
            suggestions.push(repeated(None));
        }
        suggestions
    }
}
