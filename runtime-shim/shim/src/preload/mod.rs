//! Reaches entry points however a program gets them: by linking, by `dlsym`, or from a function
//! such as `cuGetProcAddress`.
//!
//! Everything that we export is a trampoline. It asks a router where to go and jumps there, so a
//! call that we leave alone has no frame of ours beneath it.

mod dlsym;
mod files;
mod hook;
mod library;
mod trampoline;

pub(crate) use self::{
    hook::{Api, Hook, hooks, route_linked},
    library::Library,
    trampoline::{Address, enter, export},
};
