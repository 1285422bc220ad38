//! Keeps our failures out of the host, and our hooks out of each other's way.

use std::{
    cell::Cell,
    ffi::c_int,
    mem::MaybeUninit,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    process, ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use jitcache_flow::events::{Level, log};

/// With less stack than this left, we move to one of our own.
const ENOUGH_STACK: usize = 512 << 10;
const OWN_STACK: usize = 16 << 20;

unsafe extern "C" {
    static __libc_stack_end: usize;
    fn pthread_setcancelstate(state: c_int, before: *mut c_int) -> c_int;
}
const CANCEL_DISABLE: c_int = 1;

/// Runs `ours`, and `otherwise` if that panics. Every entry point goes through this.
///
/// A cancellation of the thread waits until it returns, since that must not unwind our frames.
pub fn protect<T>(ours: impl FnOnce() -> T, otherwise: impl FnOnce() -> T) -> T {
    thread_local! {
        /// The lowest and the highest address of the stack that we run on.
        static STACK: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
    }
    static IS_QUIET: AtomicBool = AtomicBool::new(false);

    let mut cancel = 0;
    // SAFETY: no preconditions.
    unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut cancel) };
    let caught = || {
        // This library has its own copy of `std`, so a Rust host keeps its hook.
        if !IS_QUIET.swap(true, Relaxed) {
            panic::set_hook(Box::new(|it| log(Level::Warning, format_args!("{it}"))));
        }
        panic::catch_unwind(AssertUnwindSafe(ours)).unwrap_or_else(|_| otherwise())
    };
    let (low, high) = STACK.get().unwrap_or_else(|| {
        let Range { start, end } = thread_stack();
        STACK.set(Some((start, end)));
        (start, end)
    });
    // A coroutine's stack lies outside the thread's, and is of unknown size.
    let output = if (low + ENOUGH_STACK..high).contains(&(&raw const cancel as usize)) {
        caught()
    } else {
        stacker::grow(OWN_STACK, || {
            let top = 0;
            let top = &raw const top as usize;
            STACK.set(Some((top - OWN_STACK, top)));
            let output = caught();
            STACK.set(Some((low, high)));
            output
        })
    };
    // SAFETY: it is the state from above.
    unsafe { pthread_setcancelstate(cancel, ptr::null_mut()) };
    output
}

fn thread_stack() -> Range<usize> {
    // SAFETY: each call fills what is read after it.
    unsafe {
        // For the first thread, libc would read /proc.
        if libc::syscall(libc::SYS_gettid) == libc::c_long::from(process::id()) {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            libc::getrlimit(libc::RLIMIT_STACK, &mut limit);
            let size = (limit.rlim_cur as usize).min(1 << 32);
            return __libc_stack_end.saturating_sub(size)..__libc_stack_end;
        }
        let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
        start as usize..start as usize + size
    }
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
