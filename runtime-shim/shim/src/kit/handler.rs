//! Handlers for hooked functions that return a status.

use std::cell::{Cell, OnceCell};

use jitcache_drivers::ffi::{Address, Status};
use jitcache_flow::identity::{is_named, library_at};

use crate::guard::protect;

/// The call that the application made.
pub struct Real<'a> {
    pub address: Address,
    invoke: &'a dyn Fn() -> Status,
    status: OnceCell<Status>,
}

impl Real<'_> {
    /// Whether the call leads to another tool's wrapper, and not to `own` or its twin in another of
    /// `libraries`.
    pub fn is_wrapper(&self, own: Address, libraries: &[&str]) -> bool {
        self.address != own && library_at(self.address).is_some_and(|it| !is_named(&it, libraries))
    }

    /// Makes the call, unless it has been made.
    pub fn call(&self) -> Status {
        *self.status.get_or_init(self.invoke)
    }
}

/// Runs a handler, and makes the real call if it gives no status. So does a call that a library
/// makes of its own exports.
pub fn handle(
    address: Address,
    invoke: &dyn Fn() -> Status,
    handler: impl FnOnce(&Real<'_>) -> Option<Status>,
) -> Status {
    thread_local! {
        static INSIDE: Cell<bool> = const { Cell::new(false) };
    }
    if INSIDE.replace(true) {
        return invoke();
    }
    let real = Real { address, invoke, status: OnceCell::new() };
    let status = protect(|| handler(&real), || None);
    INSIDE.set(false);
    status.unwrap_or_else(|| real.call())
}

/// Declares C functions for [`crate::preload::hooks`]. Each runs the function after its `=`, with
/// the [`Real`] call, any values in parentheses, and the arguments.
macro_rules! handlers {
    ($(fn $name:ident($($argument:ident: $type:ty),*) = $($handler:ident)::+ $(($value:expr))?;)*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type),*) -> jitcache_drivers::ffi::Status {
            let address = $crate::preload::Hook::real();
            // SAFETY: the real function has this signature, and the arguments are the
            // application's for it.
            unsafe {
                let real: unsafe extern "C" fn($($type),*) -> jitcache_drivers::ffi::Status =
                    jitcache_drivers::ffi::function(address);
                $crate::kit::handle(address, &|| real($($argument),*), |real| {
                    $($handler)::+(real, $($value,)? $($argument),*)
                })
            }
        }
    )*};
}
pub(crate) use handlers;
