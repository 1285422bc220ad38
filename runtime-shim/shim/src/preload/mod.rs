//! Reaches entry points however a program gets them: by linking, by `dlsym`, or from a function
//! such as `cuGetProcAddress`.

pub(crate) mod copies;
mod dlsym;
mod hook;
mod library;
mod stub;

pub(crate) use self::{
    hook::{Api, Hook, hooks, route_linked},
    library::Library,
};
pub(crate) use jitcache_arch::{Address, export};
