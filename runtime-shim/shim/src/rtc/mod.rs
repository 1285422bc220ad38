//! What NVRTC and hipRTC share. The application keeps its real program. After a hit that is never
//! compiled, and the getters answer from the entry.

mod compile;
mod dialect;
pub mod folders;
mod handlers;
mod library;
pub mod probe;
mod program;
mod unit;

pub use self::{
    dialect::{Dialect, Options},
    handlers::{create, ours, replay},
    library::Rtc,
};
