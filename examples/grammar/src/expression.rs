//! The structured input, and its mutator.

use std::borrow::Cow;
use std::fmt;

use libafl::Error;
use libafl::corpus::CorpusId;
use libafl::inputs::Input;
use libafl::mutators::{MutationResult, Mutator};
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;
use libafl_bolts::{HasLen, Named};
use serde::{Deserialize, Serialize};

const MAX_NODES: usize = 63;

#[derive(Debug, Clone, Hash, Serialize, Deserialize)]
pub enum Expression {
    Digit(u8),
    Operation(char, Box<[Expression; 2]>),
}

impl Input for Expression {}

impl HasLen for Expression {
    fn len(&self) -> usize {
        match self {
            Self::Digit(_) => 1,
            Self::Operation(_, sides) => 1 + sides[0].len() + sides[1].len(),
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Digit(digit) => write!(out, "{digit}"),
            Self::Operation(operator, sides) => write!(out, "({}{operator}{})", sides[0], sides[1]),
        }
    }
}

impl Expression {
    fn random(rand: &mut impl Rand, depth: u32) -> Self {
        if depth == 0 || rand.coinflip(0.3) {
            return Self::Digit(rand.below_or_zero(10) as u8);
        }
        Self::Operation(
            ['+', '-', '*'][rand.below_or_zero(3)],
            Box::new([(); 2].map(|()| Self::random(rand, depth - 1))),
        )
    }

    /// The node of that number, counting each before its sides.
    fn node(&mut self, number: usize) -> &mut Self {
        match self {
            Self::Operation(..) if number == 0 => self,
            Self::Digit(_) => self,
            Self::Operation(_, sides) => match (number - 1).checked_sub(sides[0].len()) {
                Some(rest) => sides[1].node(rest),
                None => sides[0].node(number - 1),
            },
        }
    }
}

/// Replaces a random part of an expression by a new one.
pub struct Regrow;

impl<S: HasRand> Mutator<Expression, S> for Regrow {
    fn mutate(&mut self, state: &mut S, input: &mut Expression) -> Result<MutationResult, Error> {
        let number = state.rand_mut().below_or_zero(input.len());
        *input.node(number) = Expression::random(state.rand_mut(), 2);
        Ok(if input.len() > MAX_NODES { MutationResult::Skipped } else { MutationResult::Mutated })
    }

    fn post_exec(&mut self, _: &mut S, _: Option<CorpusId>) -> Result<(), Error> {
        Ok(())
    }
}

impl Named for Regrow {
    fn name(&self) -> &Cow<'static, str> {
        &Cow::Borrowed("regrow")
    }
}
