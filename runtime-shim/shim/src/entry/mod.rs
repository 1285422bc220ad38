//! The ways to a hook other than its own export: `dlsym`, and the preloaded stub.

mod dlsym;
mod names;
mod stub;
