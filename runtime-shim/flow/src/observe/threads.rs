//! Which build a call belongs to.
//!
//! A thread is building if it made the build call, was started by a thread that is building, or is
//! running the code of a compiler that is building. On any other thread a hook takes no lock,
//! allocates nothing and calls nothing in the loader.

use std::{
    any::Any,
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
    Sight, Witness,
    functions::{Function, Kind},
    imports::{self, Scope},
};
use crate::process::{First, Lock};

trait AnyWitness: Witness + Any {}
impl<T: Witness + Any> AnyWitness for T {}

struct Watched {
    /// `None` once the build has ended.
    witness: Lock<Option<Box<dyn AnyWitness>>>,
    compiler: Range<usize>,
    /// Set when a sight may have been missed.
    blindness: Lock<Option<io::Error>>,
    was_interrupted: AtomicBool,
}

/// The builds under way, and their number.
static ALL: Lock<Vec<Arc<Watched>>> = Lock::new(Vec::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// The starts and ends of the compilers that have built. They stay loaded.
static COMPILERS: [[AtomicUsize; 2]; 16] = [const { [const { AtomicUsize::new(0) }; 2] }; 16];
/// The building threads, each with its build. A thread-local variable would not do: in a library
/// that was opened late, a thread's first use of one enters the loader and allocates.
static THREADS: [Seat; 1024] = [const {
    Seat { thread: AtomicUsize::new(0), build: Cell::new(ptr::null()), blocked: Cell::new(0) }
}; 1024];
/// How many seats have ever been taken at once.
static SEATS: AtomicUsize = AtomicUsize::new(0);

struct Seat {
    thread: AtomicUsize,
    /// Null while the thread runs our own code.
    build: Cell<*const Watched>,
    /// The signals that were blocked when it began to build.
    blocked: Cell<u64>,
}

// SAFETY: only the thread that has the seat touches the cells.
unsafe impl Sync for Seat {}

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
struct Seated {
    seat: &'static Seat,
    before: Option<*const Watched>,
}

impl Seated {
    fn find() -> Option<&'static Seat> {
        THREADS[..SEATS.load(Relaxed)].iter().find(|it| it.thread.load(Relaxed) == this_thread())
    }

    fn at(build: *const Watched) -> Option<Self> {
        if let Some(seat) = Self::find() {
            return Some(Self { seat, before: Some(seat.build.replace(build)) });
        }
        let take =
            |it: &Seat| it.thread.compare_exchange(0, this_thread(), Acquire, Relaxed).is_ok();
        let index = THREADS.iter().position(take)?;
        THREADS[index].build.set(build);
        SEATS.fetch_max(index + 1, Relaxed);
        Some(Self { seat: &THREADS[index], before: None })
    }
}

impl Drop for Seated {
    fn drop(&mut self) {
        match self.before {
            Some(before) => self.seat.build.set(before),
            None => self.seat.thread.store(0, Release),
        }
    }
}

/// Whether any thread is in an observed build. One load, and safe in a signal handler.
fn is_watching() -> bool {
    COUNT.load(Relaxed) != 0
}

/// Whether this thread is in an observed build, which no other cache must answer.
pub fn is_observed() -> bool {
    Seated::find().is_some()
}

/// Runs `build`, and shows `witness` what it does. Calls from the code in `compiler` count on any
/// thread. The witness comes back only if it has missed nothing.
pub(crate) fn watch<W: Witness + Any, T>(
    witness: W,
    compiler: Range<usize>,
    build: impl FnOnce() -> T,
) -> (T, io::Result<W>) {
    if let Err(error) = imports::reach(route, Scope::WithoutAllocators) {
        return (build(), Err(error));
    }
    let witness = Lock::new(Some(Box::new(witness) as Box<dyn AnyWitness>));
    let watched = Arc::new(Watched {
        witness,
        compiler,
        blindness: Lock::default(),
        was_interrupted: false.into(),
    });
    let under_way = UnderWay::new(&watched);
    let seated = watched.seat();
    let output = build();
    drop((seated, under_way));

    let witness = watched.witness.lock().take();
    let witness = witness.and_then(|it| (it as Box<dyn Any>).downcast().ok());
    let witness = witness.filter(|_| imports::have_held()).map(|witness| *witness);
    if watched.was_interrupted.load(Relaxed) {
        watched.blind(io::Error::other("a signal handler used a file or a variable"));
    }
    let blindness = watched.blindness.lock().take();
    (output, blindness.map_or(witness.ok_or(io::Error::other("a hook was lost")), Err))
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
            None => watched.blind(io::Error::other("there are too many compilers")),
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
    fn blind(&self, cause: io::Error) {
        *self.blindness.lock() = Some(cause);
    }

    fn seat(&self) -> Option<Seated> {
        let seated = Seated::at(self);
        match &seated {
            Some(seated) => seated.seat.blocked.set(blocked_signals()),
            None => self.blind(io::Error::other("too many threads are building")),
        }
        seated
    }

    /// `None` if the build has ended.
    fn see(&self, sight: Sight<'_>, caller: usize) -> Option<bool> {
        let mut witness = self.witness.lock();
        let witness = witness.as_mut()?;
        let seen = panic::catch_unwind(AssertUnwindSafe(|| witness.see(sight, caller)));
        Some(seen.inspect_err(|_| self.blind(io::Error::other("a hook panicked"))).unwrap_or(false))
    }
}

/// Shows `sight` to this thread's build, or else to those of the compiler at `caller`. Returns
/// whether the path is to be hidden.
fn tell<'a>(sight: impl FnOnce() -> Option<Sight<'a>>, caller: usize) -> bool {
    let own = Seated::find().map(|seat| seat.build.get());
    let is_in = |known: &[AtomicUsize; 2]| {
        (known[0].load(Relaxed)..known[1].load(Relaxed)).contains(&caller)
    };
    let is_compilers = || COMPILERS.iter().any(is_in);
    if own.map_or(!is_compilers(), |own| own.is_null()) {
        return false;
    }
    let (Some(sight), Some(_ours)) = (sight(), Seated::at(ptr::null())) else { return false };
    // SAFETY: whoever seats a thread keeps the build alive meanwhile.
    own.and_then(|own| unsafe { &*own }.see(sight, caller)).unwrap_or_else(|| {
        let all = if is_compilers() { ALL.lock().clone() } else { Vec::new() };
        let builds = all.iter().filter(|it| it.compiler.contains(&caller));
        builds.for_each(|build| _ = build.see(sight, caller));
        false
    })
}

fn route(function: Function, real: Address, call: &mut Call) -> Address {
    if !is_watching() {
        return real;
    }
    // SAFETY: it points to this thread's `errno`. The arguments are a caller's for this function,
    // and a sight is not kept.
    unsafe {
        let (errno, caller, arguments) =
            (libc::__errno_location(), call.caller as usize, call.arguments);
        let (mut error, mut next) = (*errno, real);
        let seat = Seated::find();
        let own = seat.and_then(|seat| seat.build.get().as_ref());
        // A handler runs with its signal blocked, and may have interrupted `malloc`.
        let is_handler = || seat.is_some_and(|seat| blocked_signals() & !seat.blocked.get() != 0);
        match (function.kind, own) {
            // A new thread's signals are blocked beforehand.
            (Kind::Thread, Some(own)) => adopt(own, call),
            (_, Some(own)) if is_handler() => own.was_interrupted.store(true, Relaxed),
            (Kind::Loader, Some(own)) => {
                let _ours = Seated::at(ptr::null());
                _ = imports::reach(route, Scope::WithoutAllocators)
                    .map_err(|cause| own.blind(cause));
            }
            (Kind::Temporary, Some(_)) => {
                let make: extern "C" fn(usize, usize, usize) -> usize = mem::transmute(real);
                next = finish(call, make(arguments[0], arguments[1], arguments[2]));
                error = *errno;
                tell(|| function.sight(&arguments), caller);
            }
            (Kind::Temporary, None) => {}
            _ if tell(|| function.sight(&arguments), caller) => {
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
    /// the seat.
    unsafe extern "C-unwind" fn start(child: *mut c_void) -> *mut c_void {
        unsafe extern "C" fn leave(seated: *mut c_void) {
            // SAFETY: it is the box that `sit` made.
            drop(unsafe { Box::from_raw(seated.cast::<(Option<Seated>, Arc<Watched>)>()) });
        }
        extern "C" fn sit(child: *mut c_void) -> Routine {
            static KEY: First<Option<libc::pthread_key_t>> = First::new();
            // SAFETY: it is the box that `adopt` made, and `leave` takes what is set here.
            unsafe {
                let (build, routine) = *Box::from_raw(child.cast::<(Arc<Watched>, Routine)>());
                let mut key = 0;
                match KEY.get_or_init(|| {
                    (libc::pthread_key_create(&mut key, Some(leave)) == 0).then_some(key)
                }) {
                    Some(key) => {
                        _ = libc::pthread_setspecific(
                            *key,
                            Box::into_raw(Box::new((build.seat(), build))).cast(),
                        )
                    }
                    None => build.blind(io::Error::other("there is no thread key")),
                }
                routine
            }
        }
        let Routine(start, argument) = sit(child);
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
