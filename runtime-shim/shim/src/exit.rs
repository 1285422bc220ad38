//! Closes the kept connections at exit, which a leak checker would report.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jitcache_flow::{Cache, process::without_fork};

extern "C" fn disconnect() {
    _ = std::panic::catch_unwind(Cache::disconnect_global);
}

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = disconnect;

/// Closing wakes the daemon. After a driver's exit handlers, that would let its threads run on
/// freed memory. Call this only beside a driver: a forked child may find `atexit`'s lock held.
pub fn disconnect_before_the_driver() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.swap(true, Relaxed) {
        // SAFETY: the library is never unloaded.
        without_fork(|| unsafe { libc::atexit(disconnect) });
    }
}
