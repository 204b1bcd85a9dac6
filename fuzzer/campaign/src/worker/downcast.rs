//! Recovers a type that one of LibAFL's generic methods has hidden.
//!
//! `Any` cannot do that here, since those methods do not ask their type arguments to be `'static`.

use libafl_bolts::tuples::type_eq;

use super::{Observers, State};

/// `state`, if it is a worker's [`State`].
#[inline]
pub(super) fn as_state<S>(state: &mut S) -> Option<&mut State> {
    // SAFETY: the two types can differ in their lifetimes at most, and `State` has none.
    type_eq::<S, State>().then(|| unsafe { &mut *std::ptr::from_mut(state).cast() })
}

/// `observers`, if they are a worker's [`Observers`].
#[inline]
pub(super) fn as_observers<OT>(observers: &OT) -> Option<&Observers> {
    // SAFETY: the two types can differ in their lifetimes at most, and `Observers` has none.
    type_eq::<OT, Observers>().then(|| unsafe { &*std::ptr::from_ref(observers).cast() })
}
