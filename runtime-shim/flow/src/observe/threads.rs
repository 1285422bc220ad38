//! Which build a call belongs to.
//!
//! A thread is building if it made the build call, was started by a thread that is building, or is
//! running the code of a compiler that is building. On any other thread a hook takes no lock,
//! allocates nothing and calls nothing in the loader.

use std::{
    cell::Cell,
    ffi::c_void,
    io, mem,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    ptr,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use jitcache_arch::{Address, Call, finish};

use super::{
    event::Event,
    functions::{Function, Kind},
    imports::{self, Scope},
    trace::Trace,
};
use crate::{
    Observations, Reason,
    process::{Lock, OnceBox},
};

struct Watched {
    /// `None` once the build has ended.
    trace: Lock<Option<Box<Trace>>>,
    compiler: Range<usize>,
    /// Set when an event may have been missed.
    failure: Lock<Option<io::Error>>,
    was_interrupted: AtomicBool,
}

/// The builds under way, and their number.
static ALL: Lock<Vec<Arc<Watched>>> = Lock::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The starts and ends of the compilers that have built. They stay loaded.
static COMPILERS: [[AtomicUsize; 2]; 16] = [const { [const { AtomicUsize::new(0) }; 2] }; 16];
/// The building threads, each with its build. A thread-local variable would not do: in a library
/// that was opened late, a thread's first use of one enters the loader and allocates.
static THREADS: [ThreadSlot; 1024] = [const {
    ThreadSlot { thread: AtomicUsize::new(0), build: Cell::new(ptr::null()), blocked: Cell::new(0) }
}; 1024];
/// How many slots have ever been taken at once.
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);

struct ThreadSlot {
    thread: AtomicUsize,
    /// Null while the thread runs our own code.
    build: Cell<*const Watched>,
    /// The signals that were blocked when it began to build.
    blocked: Cell<u64>,
}

// SAFETY: only the thread that has the slot touches the cells.
unsafe impl Sync for ThreadSlot {}

fn this_thread() -> usize {
    // SAFETY: no preconditions.
    unsafe { libc::pthread_self() as usize }
}

fn blocked_signals() -> u64 {
    let mut set = mem::MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: this only fills the set, whose first word has all signals.
    unsafe {
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), set.as_mut_ptr());
        set.as_ptr().cast::<u64>().read()
    }
}

/// Gives this thread's calls to a build, or with null to none, until dropped.
struct Registration {
    slot: &'static ThreadSlot,
    before: Option<*const Watched>,
}

impl Registration {
    fn find() -> Option<&'static ThreadSlot> {
        THREADS[..SLOTS_USED.load(Relaxed)]
            .iter()
            .find(|it| it.thread.load(Relaxed) == this_thread())
    }

    fn at(build: *const Watched) -> Option<Self> {
        if let Some(slot) = Self::find() {
            return Some(Self { slot, before: Some(slot.build.replace(build)) });
        }
        let take = |it: &ThreadSlot| {
            it.thread.compare_exchange(0, this_thread(), Acquire, Relaxed).is_ok()
        };
        let index = THREADS.iter().position(take)?;
        THREADS[index].build.set(build);
        SLOTS_USED.fetch_max(index + 1, Relaxed);
        Some(Self { slot: &THREADS[index], before: None })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        match self.before {
            Some(before) => self.slot.build.set(before),
            None => self.slot.thread.store(0, Release),
        }
    }
}

/// Whether any thread is in an observed build. One load, and safe in a signal handler.
fn is_watching() -> bool {
    COUNT.load(Relaxed) != 0
}

/// Whether this thread is in an observed build, which no other cache must answer.
pub fn is_observed() -> bool {
    Registration::find().is_some()
}

/// Runs `build`, and says what it read.
pub(crate) fn watch<T>(trace: Trace, build: impl FnOnce() -> T) -> (T, Observations) {
    let unobserved = |cause: io::Error| {
        let mut none = Observations::new();
        none.refuse(Reason::Unobserved.because(cause));
        none
    };
    let compiler = trace.compilers_code();
    if let Err(error) = imports::reach(route, Scope::WithoutAllocators) {
        return (build(), unobserved(error));
    }
    let watched = Arc::new(Watched {
        trace: Lock::new(Some(Box::new(trace))),
        compiler,
        failure: Lock::default(),
        was_interrupted: false.into(),
    });
    let under_way = UnderWay::new(&watched);
    let registration = watched.register();
    let output = build();
    drop((registration, under_way));

    let trace = watched.trace.lock().take();
    let trace = trace.filter(|_| imports::have_held());
    if watched.was_interrupted.load(Relaxed) {
        watched.fail(io::Error::other("a signal handler used a file or a variable"));
    }
    let failure = watched.failure.lock().take();
    let trace = failure.map_or(trace.ok_or(io::Error::other("a hook was lost")), Err);
    (output, trace.map_or_else(unobserved, |trace| trace.finish()))
}

struct UnderWay<'a>(&'a Arc<Watched>);

impl<'a> UnderWay<'a> {
    fn new(watched: &'a Arc<Watched>) -> Self {
        let (mut all, Range { start, end }) = (ALL.lock(), watched.compiler.clone());
        let is_for_it = |known: &&[AtomicUsize; 2]| [0, start].contains(&known[0].load(Relaxed));
        match COMPILERS.iter().find(is_for_it) {
            Some(known) => {
                known.iter().zip([start, end]).for_each(|(it, to)| it.store(to, Relaxed))
            }
            None => watched.fail(io::Error::other("there are too many compilers")),
        }
        all.push(Arc::clone(watched));
        COUNT.store(all.len(), Relaxed);
        Self(watched)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let mut all = ALL.lock();
        all.retain(|other| !Arc::ptr_eq(other, self.0));
        COUNT.store(all.len(), Relaxed);
    }
}

impl Watched {
    fn fail(&self, cause: io::Error) {
        *self.failure.lock() = Some(cause);
    }

    fn register(&self) -> Option<Registration> {
        let registration = Registration::at(self);
        match &registration {
            Some(registration) => registration.slot.blocked.set(blocked_signals()),
            None => self.fail(io::Error::other("too many threads are building")),
        }
        registration
    }

    /// `None` if the build has ended.
    fn record(&self, event: Event<'_>, caller: usize) -> Option<bool> {
        let mut trace = self.trace.lock();
        let trace = trace.as_mut()?;
        let seen = panic::catch_unwind(AssertUnwindSafe(|| trace.record(event, caller)));
        Some(seen.inspect_err(|_| self.fail(io::Error::other("a hook panicked"))).unwrap_or(false))
    }
}

/// Shows `event` to this thread's build, or else to those of the compiler at `caller`. Returns
/// whether the path is to be hidden.
fn report<'a>(event: impl FnOnce() -> Option<Event<'a>>, caller: usize) -> bool {
    let own = Registration::find().map(|slot| slot.build.get());
    let is_in = |known: &[AtomicUsize; 2]| {
        (known[0].load(Relaxed)..known[1].load(Relaxed)).contains(&caller)
    };
    let is_compilers = || COMPILERS.iter().any(is_in);
    if own.map_or(!is_compilers(), |own| own.is_null()) {
        return false;
    }
    let (Some(event), Some(_ours)) = (event(), Registration::at(ptr::null())) else { return false };
    // SAFETY: whoever registers a thread keeps the build alive meanwhile.
    own.and_then(|own| unsafe { &*own }.record(event, caller)).unwrap_or_else(|| {
        let all = if is_compilers() { ALL.lock().clone() } else { Vec::new() };
        let builds = all.iter().filter(|it| it.compiler.contains(&caller));
        builds.for_each(|build| _ = build.record(event, caller));
        false
    })
}

fn route(function: Function, real: Address, call: &mut Call) -> Address {
    if !is_watching() {
        return real;
    }
    // SAFETY: it points to this thread's `errno`. The arguments are a caller's for this function,
    // and an event is not kept.
    unsafe {
        let (errno, caller, arguments) =
            (libc::__errno_location(), call.caller as usize, call.arguments);
        let (mut error, mut next) = (*errno, real);
        let slot = Registration::find();
        let own = slot.and_then(|slot| slot.build.get().as_ref());
        // A handler runs with its signal blocked, and may have interrupted `malloc`.
        let is_handler = || slot.is_some_and(|slot| blocked_signals() & !slot.blocked.get() != 0);
        match (function.kind, own) {
            // A new thread's signals are blocked beforehand.
            (Kind::Thread, Some(own)) => adopt(own, call),
            (_, Some(own)) if is_handler() => own.was_interrupted.store(true, Relaxed),
            (Kind::Loader, Some(own)) => {
                let _ours = Registration::at(ptr::null());
                _ = imports::reach(route, Scope::WithoutAllocators)
                    .map_err(|cause| own.fail(cause));
            }
            (Kind::Temporary, Some(_)) => {
                let make: extern "C" fn(usize, usize, usize) -> usize = mem::transmute(real);
                next = finish(call, make(arguments[0], arguments[1], arguments[2]));
                error = *errno;
                report(|| function.event(&arguments), caller);
            }
            (Kind::Temporary, None) => {}
            _ if report(|| function.event(&arguments), caller) => {
                error = libc::ENOENT;
                next = finish(call, function.failure());
            }
            _ => {}
        }
        *errno = error;
        next
    }
}

type Start = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// Makes the thread that a call of `pthread_create` starts belong to `build`.
///
/// # Safety
/// `build` is in an `Arc`, and `call` is such a call.
unsafe fn adopt(build: &Watched, call: &mut Call) {
    /// It has nothing to drop, so `pthread_exit` can unwind through it. The key's destructor frees
    /// the slot.
    unsafe extern "C-unwind" fn start(child: *mut c_void) -> *mut c_void {
        unsafe extern "C" fn leave(registration: *mut c_void) {
            // SAFETY: it is the box that `enter` made.
            drop(unsafe {
                Box::from_raw(registration.cast::<(Option<Registration>, Arc<Watched>)>())
            });
        }
        extern "C" fn enter(child: *mut c_void) -> Routine {
            static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
            // SAFETY: it is the box that `adopt` made, and `leave` takes what is set here.
            unsafe {
                let (build, routine) = *Box::from_raw(child.cast::<(Arc<Watched>, Routine)>());
                let mut key = 0;
                match KEY.get_or_init(|| {
                    Box::new((libc::pthread_key_create(&mut key, Some(leave)) == 0).then_some(key))
                }) {
                    Some(key) => {
                        _ = libc::pthread_setspecific(
                            *key,
                            Box::into_raw(Box::new((build.register(), build))).cast(),
                        )
                    }
                    None => build.fail(io::Error::other("there is no thread key")),
                }
                routine
            }
        }
        let Routine(start, argument) = enter(child);
        // SAFETY: the caller's function, with its argument.
        unsafe { start(argument) }
    }
    #[repr(C)]
    struct Routine(Start, *mut c_void);

    // SAFETY: the caller's promise.
    unsafe {
        Arc::increment_strong_count(build);
        let routine =
            Routine(mem::transmute::<usize, Start>(call.arguments[2]), call.arguments[3] as _);
        call.arguments[3] = Box::into_raw(Box::new((Arc::from_raw(build), routine))) as usize;
        call.arguments[2] = start as Start as usize;
    }
}
