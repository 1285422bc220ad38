//! Threads inside somebody else's process.

use std::{mem::MaybeUninit, ptr, thread::Builder};

/// Runs `spawn` so that the thread it starts receives none of the host's signals.
pub fn without_signals<T>(spawn: impl FnOnce(Builder) -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills `all`, and `pthread_sigmask` fills `before`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = spawn(Builder::new().name("jitcache".to_owned()));
    // SAFETY: `before` was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    thread
}
