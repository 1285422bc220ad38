//! The inputs of a build that are not in its key: files, variables and the clock.
//!
//! A real build is [observed](Observations). Its entry lists what it found, and a reader takes the
//! entry only if it finds the same.

mod check;
mod clock;
pub mod folders;
mod includes;
mod list;
mod look;
mod macros;
mod observations;
mod origin;
mod packed;
mod placement;
mod roots;
mod scan;
pub(crate) mod search;
mod sources;

pub(crate) use self::{check::Checker, look::Found, observations::Access};
pub use self::{
    observations::Observations,
    packed::unpack,
    placement::{Context, Placement},
    roots::{MayBeIn, Root, without_base},
    scan::replace,
    sources::Sources,
};
