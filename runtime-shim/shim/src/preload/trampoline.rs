//! The assembly that lets a Rust function choose where a call goes.

use std::{arch::naked_asm, ffi::c_void};

/// The address of a function.
pub type Address = *const c_void;

/// A call that has not been made yet. A router may change its arguments.
#[repr(C)]
pub struct Call {
    pub arguments: [usize; 6],
    /// The count of vector registers, for a variadic function.
    vectors: usize,
    pub caller: Address,
}

impl Call {
    /// A call from an unknown place.
    pub fn new(arguments: [usize; 6]) -> Self {
        Self { arguments, vectors: 0, caller: std::ptr::null() }
    }
}

/// Calls the router in `r10` with the context in `r11` and the [`Call`], then jumps to the address
/// that it returns. No hooked function takes floating-point arguments, so none are saved.
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        ".irp saved, rax, r9, r8, rcx, rdx, rsi, rdi",
        "push \\saved",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, r11",
        "mov rsi, rsp",
        "call r10",
        "mov r11, rax",
        ".irp saved, rdi, rsi, rdx, rcx, r8, r9, rax",
        "pop \\saved",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp r11",
        ".cfi_endproc",
    )
}

/// Exports `$name` as a trampoline. `$router` is an `extern "C" fn(&Context, &mut Call) -> Address`,
/// and `$context` is a static.
macro_rules! export {
    ($name:ident, $router:path, $context:path) => {
        $crate::preload::export!($name as stringify!($name), $router, $context);
    };
    ($name:ident as $symbol:expr, $router:path, $context:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "lea r10, [rip + {router}]",
                "lea r11, [rip + {context}]",
                "jmp {enter}",
                router = sym $router,
                context = sym $context,
                enter = sym $crate::preload::enter,
            )
        }
    };
}
pub(crate) use export;

/// How many functions can be bound at once.
pub const THUNKS: usize = 1024;
const THUNK_SIZE: usize = 16;

/// The address of a trampoline that gives [`super::hook::route_bound`] the context `index`.
pub fn thunk(index: usize) -> Address {
    #[unsafe(naked)]
    unsafe extern "C" fn table() {
        naked_asm!(
            ".set jitcache_thunk, 0",
            ".rept {count}",
            // `mov r11d, index` and `jmp 2f`, spelled out so that each thunk has the same size.
            ".byte 0x41, 0xbb",
            ".long jitcache_thunk",
            ".byte 0xe9",
            ".long 2f - . - 4",
            ".fill {padding}, 1, 0xcc",
            ".set jitcache_thunk, jitcache_thunk + 1",
            ".endr",
            "2:",
            "lea r10, [rip + {router}]",
            "jmp {enter}",
            count = const THUNKS,
            padding = const THUNK_SIZE - 11,
            router = sym super::hook::route_bound,
            enter = sym enter,
        )
    }
    (table as Address).wrapping_byte_add(index * THUNK_SIZE)
}

/// Ends `call` with `value`, when a router returns this.
pub fn finish(call: &mut Call, value: usize) -> Address {
    extern "C" fn identity(value: usize) -> usize {
        value
    }
    call.arguments[0] = value;
    identity as Address
}
