//! Sees what a compiler asks of libc while it builds.
//!
//! Nothing is interposed. Before a process's first real build, the loaded libraries' own slots for
//! libc's file functions are pointed at our trampolines. So a process that never builds pays nothing,
//! and the hooks reach a compiler however it or the shim was loaded.

mod coverage;
mod event;
mod functions;
mod imports;
mod log;
mod member;
mod outer;
mod preprocessed;
mod searches;
mod shell;
mod threads;
mod trace;
pub mod tree;

pub(crate) use self::{member::is_member, threads::watch, trace::Trace};
pub use self::{outer::Outer, threads::is_observed};
