#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

/// Implements LibAFL's `Named` for a component that always has one name.
macro_rules! named {
    ($component:ty, $name:literal) => {
        impl libafl_bolts::Named for $component {
            #[inline]
            fn name(&self) -> &std::borrow::Cow<'static, str> {
                &std::borrow::Cow::Borrowed($name)
            }
        }
    };
}

#[doc(hidden)]
pub mod arguments;
mod arm_stats;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod comparisons;
pub mod coverage;
pub mod instrumentation;
pub mod launcher;
#[doc(hidden)]
pub mod limits;
#[doc(hidden)]
pub mod mutators;
#[doc(hidden)]
pub mod roles;
pub mod scheduler;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod scores;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod shim;
pub mod stages;
