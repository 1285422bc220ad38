//! State of a whole process that survives a `fork` at any instant.
//!
//! The standard library's `Once` and `Mutex` wait for a thread that a forked child has not got.

use std::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    process,
    sync::atomic::{
        AtomicBool, AtomicU32,
        Ordering::{AcqRel, Acquire, Release, SeqCst},
    },
    thread,
    time::Duration,
};

/// Threads that race each make a value, and the first is kept.
pub use once_cell::race::OnceBox;
use rustix::thread::futex;

/// A mutex. A child that was forked while it was held finds it free, and its value the default,
/// since the holder may have been half way through a change.
#[derive(Default)]
pub struct Lock<T> {
    /// The holder's process id or 0, and [`WANTED`].
    state: AtomicU32,
    value: UnsafeCell<T>,
}

const WANTED: u32 = 1 << 31;

// SAFETY: only the holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }
}

impl<T: Default> Lock<T> {
    pub fn lock(&self) -> Guard<'_, T> {
        let (us, mut wanted) = (process::id(), 0);
        loop {
            let state = self.state.load(Acquire);
            let change = |to| self.state.compare_exchange(state, to, AcqRel, Acquire).is_ok();
            if state & !WANTED != us {
                if change(us | wanted) {
                    if state != 0 {
                        // SAFETY: we hold the lock. The old value is not dropped.
                        unsafe { self.value.get().write(T::default()) };
                    }
                    return Guard(self, PhantomData);
                }
            } else if change(state | WANTED) {
                _ = futex::wait(&self.state, futex::Flags::PRIVATE, state | WANTED, None);
                wanted = WANTED;
            }
        }
    }
}

pub struct Guard<'a, T>(&'a Lock<T>, PhantomData<&'a mut T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: we hold the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we hold the lock.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        if self.0.state.swap(0, Release) & WANTED != 0 {
            _ = futex::wake(&self.0.state, futex::Flags::PRIVATE, 1);
        }
    }
}

/// Runs `action`, which takes a lock of libc's that a forked child would find held for good. A `fork`
/// on another thread waits for it, for a second at most.
pub fn without_fork<T>(action: impl FnOnce() -> T) -> T {
    /// How many threads are in an action, and how many in a `fork`.
    static INSIDE: AtomicU32 = AtomicU32::new(0);
    static FORKING: AtomicU32 = AtomicU32::new(0);
    static HAS_HANDLERS: AtomicBool = AtomicBool::new(false);

    fn wait(is_over: impl Fn() -> bool) {
        (0..10_000)
            .take_while(|_| !is_over())
            .for_each(|_| thread::sleep(Duration::from_micros(50)));
    }
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        wait(|| INSIDE.load(SeqCst) == 0);
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        [&INSIDE, &FORKING].iter().for_each(|count| count.store(0, SeqCst));
    }

    if !HAS_HANDLERS.load(Acquire) {
        // SAFETY: the handlers touch only these counts, and may run twice.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        HAS_HANDLERS.store(true, Release);
    }
    // The forking thread itself may come here, from another library's handler.
    for tries_left in (0..3).rev() {
        INSIDE.fetch_add(1, SeqCst);
        if FORKING.load(SeqCst) == 0 || tries_left == 0 {
            break;
        }
        INSIDE.fetch_sub(1, SeqCst);
        wait(|| FORKING.load(SeqCst) == 0);
    }
    let output = action();
    // It is 0 in a child that the action itself forked.
    _ = INSIDE.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_excludes_threads() {
        let sum = Lock::new(0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20_000).for_each(|_| *sum.lock() += 1));
            }
        });
        assert_eq!(*sum.lock(), 80_000);
    }

    #[test]
    fn a_forked_child_takes_a_held_lock_and_finds_the_default() {
        let lock = Lock::new(7);
        let _held = lock.lock();
        let mut status = -1;
        // SAFETY: the child makes only system calls.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(*lock.lock()),
                child => libc::waitpid(child, &mut status, 0),
            };
        }
        assert_eq!(status, 0);
    }
}
