//! The calls that a harness makes.

use super::api::types::Type;

/// What is passed for one parameter.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Argument {
    /// The input's bytes.
    Data,
    /// The place after the last of them.
    DataEnd,
    Size,
    /// A copy of the input that ends in a zero.
    Text,
    /// The name of a file that holds the input.
    Path,
    /// A `FILE *` that reads the input.
    Stream,
    /// A `FILE *` that discards what is written.
    Sink,
    /// The product of the step that lies this deep on the way to this one.
    Object(usize),
    /// A zeroed variable for the function to fill.
    Output,
    /// An array for the function to fill.
    Buffer,
    /// The number of elements in that, or a variable that holds it.
    Capacity,
    /// A function that does nothing, and returns this number if it must return one.
    Callback(Option<u8>),
    Constant(String),
    /// A constant for now, which may later become one of the next two, with those of the `others` that prove to be clean.
    Setting {
        first: String,
        others: Vec<String>,
        are_flags: bool,
    },
    /// One of these constants, which the input chooses.
    OneOf(Vec<String>),
    /// Any of these flags, likewise.
    AnyOf(Vec<String>),
}

/// How an object is freed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Release {
    /// By the function that has this index.
    Call(usize),
    Free,
    Delete,
}

/// What a call makes.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Product {
    /// The parameter through which it is given, unless it is the result.
    pub parameter: Option<usize>,
    /// The type of its variable.
    pub ty: Type,
    pub release: Option<Release>,
    /// Whether it is freed only if the call's status shows success.
    pub needs_success: bool,
}

/// The status by which a call shows its success.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Success {
    Zero,
    Positive,
}

/// One call, and those that follow if it succeeds.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Step {
    /// The index of its function.
    pub function: usize,
    pub arguments: Vec<Argument>,
    pub product: Option<Product>,
    pub success: Option<Success>,
    /// Whether it is repeated for as long as it succeeds.
    pub repeats: bool,
    pub then: Vec<Step>,
}

impl Step {
    /// The indices of its function, and of the one that frees its product.
    pub(super) fn functions(&self) -> impl Iterator<Item = usize> {
        let release = match self.product {
            Some(Product { release: Some(Release::Call(index)), .. }) => Some(index),
            _ => None,
        };
        [self.function].into_iter().chain(release)
    }

    pub(super) fn takes_input(&self) -> bool {
        self.arguments.iter().any(|argument| {
            matches!(argument, Argument::Data | Argument::Text | Argument::Path | Argument::Stream)
        })
    }
}

/// The indices in [`Step::then`] that lead from the first step to another.
pub(super) type Way = Vec<usize>;

/// All the calls of one harness.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Sequence {
    pub first: Step,
    /// The step that was added last. A trial reports its status.
    pub newest: Way,
    /// Whether it passes over an empty input.
    pub needs_bytes: bool,
}

impl Sequence {
    /// The sequence in which each of `steps` follows the one before.
    pub(super) fn nested(mut steps: Vec<Step>) -> Self {
        let newest = vec![0; steps.len().saturating_sub(1)];
        let last = steps.pop().unwrap_or_default();
        Self {
            first: steps.into_iter().rfold(last, |inner, outer| Step { then: vec![inner], ..outer }),
            newest,
            needs_bytes: false,
        }
    }

    /// The steps from the first to the one at the end of `way`.
    pub(super) fn along(&self, way: &[usize]) -> Vec<&Step> {
        way.iter().fold(vec![&self.first], |mut steps, &index| {
            steps.push(&steps[steps.len() - 1].then[index]);
            steps
        })
    }

    pub(super) fn at(&self, way: &[usize]) -> &Step {
        way.iter().fold(&self.first, |step, &index| &step.then[index])
    }

    pub(super) fn at_mut(&mut self, way: &[usize]) -> &mut Step {
        way.iter().fold(&mut self.first, |step, &index| &mut step.then[index])
    }

    /// The way to each step, in the order of the calls.
    pub(super) fn ways(&self) -> Vec<Way> {
        let (mut ways, mut left) = (Vec::new(), vec![Way::new()]);
        while let Some(way) = left.pop() {
            left.extend((0..self.at(&way).then.len()).rev().map(|index| [&way[..], &[index]].concat()));
            ways.push(way);
        }
        ways
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &Step> {
        self.ways().into_iter().map(|way| self.at(&way))
    }

    pub(super) fn has(&self, argument: &Argument) -> bool {
        self.steps().any(|step| step.arguments.contains(argument))
    }

    /// The number of bytes at the end of an input that choose its constants.
    pub(super) fn settings_len(&self) -> usize {
        let arguments = self.steps().flat_map(|step| &step.arguments);
        4 * arguments.filter(|argument| matches!(argument, Argument::OneOf(_) | Argument::AnyOf(_))).count()
    }

    /// A copy in which `step` is the last to follow the step at the end of `way`.
    pub(super) fn with(&self, way: &[usize], step: Step) -> Self {
        let mut longer = self.clone();
        longer.newest = [way, &[self.at(way).then.len()]].concat();
        longer.at_mut(way).then.push(step);
        longer
    }
}
