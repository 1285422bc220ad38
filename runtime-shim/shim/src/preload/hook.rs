//! A vendor's function that we stand in front of.

use std::{cell::Cell, ffi::CStr, ptr, sync::Mutex};

use jitcache_arch::{Address, Call, finish, thunks};
use jitcache_flow::{Cache, process::OnceBox};

use super::library;
use crate::{copies, guard::protect};

/// The hooks of one vendor library.
pub struct Api {
    pub hooks: &'static [&'static Hook],
    /// How the names of the libraries start whose functions `dlsym` replaces.
    pub libraries: &'static [&'static str],
    /// What a call returns when no library has the function.
    pub missing: isize,
    /// Whether to handle a call of this real function. Otherwise it goes straight there.
    pub admits: fn(Address) -> bool,
}

pub struct Hook {
    name: &'static CStr,
    api: &'static Api,
    handler: Handler,
    /// The real function for each place that calls our export. Only ever tried, never waited for.
    callers: Mutex<Vec<(usize, usize)>>,
}

struct Handler(Address);

// SAFETY: it is the address of a function.
unsafe impl Sync for Handler {}

/// Declares hooks and exports their names, for the [`Api`] static `$api`:
///
/// ```ignore
/// hooks!(API, HOOKS: cuModuleLoad => module::load, cuModuleLoadData => module::load_data);
/// ```
///
/// A handler is an `extern "C"` function with the real one's signature. `HOOKS` is the list for the
/// `Api`, and `cuModuleLoad::HOOK` is one of them.
macro_rules! hooks {
    ($api:path, $list:ident: $($name:ident => $handler:path),* $(,)?) => {
        static $list: &[&$crate::preload::Hook] = &[$(&$name::HOOK),*];
        $(
            #[allow(non_snake_case)]
            mod $name {
                use super::*;
                use $crate::preload::{Address, Hook};

                pub static HOOK: Hook =
                    Hook::new(concat!(stringify!($name), "\0"), &$api, $handler as Address);
                $crate::preload::export!($name, $crate::preload::route_linked, HOOK);
            }
        )*
    };
}
pub(crate) use hooks;

thread_local! {
    static REAL: Cell<Address> = const { Cell::new(ptr::null()) };
}

/// How many functions can be bound at once.
const THUNKS: usize = 1024;
thunks!(thunk, THUNKS, route_bound);

/// What each thunk stands for.
static BOUND: [OnceBox<(&Hook, usize)>; THUNKS] = [const { OnceBox::new() }; THUNKS];

/// Whether this copy of the shim handles calls.
pub fn is_active() -> bool {
    Cache::global().is_enabled() && copies::leader().is_none()
}

impl Hook {
    /// `name` ends in a NUL.
    pub const fn new(name: &'static str, api: &'static Api, handler: Address) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("no C string") };
        Self { name, api, handler: Handler(handler), callers: Mutex::new(Vec::new()) }
    }

    /// The function that the running handler stands in front of. Read it first: the next hooked
    /// call on this thread replaces it.
    pub fn real() -> Address {
        REAL.get()
    }

    pub fn name(&self) -> &CStr {
        self.name
    }

    pub fn api(&self) -> &Api {
        self.api
    }

    /// A function to hand out in place of `real`. Each `real` gets its own, so that two versions of
    /// a library can live in one process.
    pub fn bind(&'static self, real: Address) -> Address {
        if copies::is_ours(real) || !is_active() {
            return real;
        }
        let index = BOUND.iter().position(|slot| {
            let bound = slot.get_or_init(|| Box::new((self, real as usize)));
            ptr::eq(bound.0, self) && bound.1 == real as usize
        });
        index.map_or(real, thunk)
    }

    fn real_for(&self, caller: Address) -> Option<Address> {
        let known = self.callers.try_lock().ok().and_then(|callers| {
            callers.iter().find(|known| known.0 == caller as usize).map(|known| known.1 as Address)
        });
        known.or_else(|| {
            let real = library::resolve(self.name, caller)?;
            // Taking the library keeps it loaded, and so keeps the address true.
            if library::Library::containing(real).is_some()
                && let Ok(mut callers) = self.callers.try_lock()
            {
                callers.push((caller as usize, real as usize));
            }
            Some(real)
        })
    }

    fn route(&self, real: Address) -> Address {
        if !protect(|| is_active() && (self.api.admits)(real), || false) {
            return real;
        }
        REAL.set(real);
        self.handler.0
    }
}

/// Routes a call that the dynamic linker bound to our export.
pub extern "C" fn route_linked(hook: &Hook, call: &mut Call) -> Address {
    match protect(|| hook.real_for(call.caller), || None) {
        Some(real) => hook.route(real),
        None => finish(call, hook.api.missing.cast_unsigned()),
    }
}

/// Routes a call of a thunk that [`Hook::bind`] handed out.
extern "C" fn route_bound(index: usize, _: &mut Call) -> Address {
    let &(hook, real) = BOUND[index].get().expect("a thunk that was handed out");
    hook.route(real as Address)
}
