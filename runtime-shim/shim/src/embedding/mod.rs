//! The C API. cbindgen writes `include/jitcache.h` from it: run `make header` after a change.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod abi;
mod call;
mod description;
mod lookup;
mod ticket;

pub(crate) use self::{abi::*, lookup::*, ticket::*};
