//! The one get-or-build flow, for the hooks in `libjitcache.so` and for runtimes that embed it.
//!
//! A backend implements [`Build`]: how to describe a build, run it, take its binary and load one.
//! [`Cache::get_or_build`] does the rest, and ends in an ordinary build whatever goes wrong.
//! A build that does not fit into one call takes the two steps itself: [`Cache::look_up`], and
//! [`Ticket::store`].
//!
//! Each of these modules uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `lookup` | asks the daemon, and stores what was built |
//! | [`observe`] | records what a build's threads or processes read |
//! | [`dependencies`] | lists that in an entry, and checks an entry's list |
//! | [`identity`] | makes the key: the compiler, the device and their settings |

mod bypass;
pub mod dependencies;
mod environ;
pub mod identity;
mod lookup;
pub mod observe;
pub mod parts;
pub mod process;
pub mod recipe;

pub use bypass::{Bypass, Reason};
pub use dependencies::Observations;
pub use identity::{Compiler, Description, Environment, Facts};
pub use jitcache_client::{Artifact, Endpoint};
pub use jitcache_proto::{Digest, KeyFormat};
pub use lookup::{
    Build, Built, Cache, Compiled, Hit, Lookup, Mode, Receipt, Request, Settings, Ticket, Verdict,
    events,
};
