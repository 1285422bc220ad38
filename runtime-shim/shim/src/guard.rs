//! Keeps our failures out of the host, and our hooks out of each other's way.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

use jitcache_flow::events::{Level, log};

/// Runs `ours`, and `otherwise` if that panics. Every entry point goes through this.
pub fn protect<T>(ours: impl FnOnce() -> T, otherwise: impl FnOnce() -> T) -> T {
    static QUIET: Once = Once::new();
    // This library has its own copy of `std`, so a Rust host keeps its hook.
    QUIET.call_once(|| panic::set_hook(Box::new(|it| log(Level::Warning, format_args!("{it}")))));
    panic::catch_unwind(AssertUnwindSafe(ours)).unwrap_or_else(|_| otherwise())
}

thread_local! {
    static BUILDING: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as being in a cached build. One compiler may call another, and a call may
/// pass two of our hooks: only the outermost is cached.
pub struct Outermost(());

impl Outermost {
    /// `None` inside another build.
    pub fn enter() -> Option<Self> {
        (!BUILDING.replace(true)).then(|| Self(()))
    }
}

impl Drop for Outermost {
    fn drop(&mut self) {
        BUILDING.set(false);
    }
}
