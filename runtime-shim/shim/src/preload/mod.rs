//! Reaches entry points however a program gets them: by linking, by `dlsym`, or from a function
//! such as `cuGetProcAddress`.

mod hook;
pub(crate) mod library;

pub(crate) use self::{
    hook::{Api, Hook, hooks, route_linked},
    library::Library,
};
pub(crate) use jitcache_arch::{Address, export};
