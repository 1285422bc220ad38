use core::{arch::naked_asm, ffi::CStr};

use crate::Address;

/// The symbol version that every glibc has `dlsym` under.
pub const OLDEST_GLIBC: &CStr = c"GLIBC_2.2.5";

/// What the loader may put for `$PLATFORM`, in a program like ours and in one of 32 bits.
pub const PLATFORMS: &[&str] = &["x86_64", "haswell", "xeon_phi"];
pub const NARROW_PLATFORMS: &[&str] = &["i686", "i586"];
/// What the ELF header of the latter holds.
pub const NARROW_MACHINE: u32 = 3;
pub const NARROW_FLAGS: u32 = 0;

/// The relocation of a call's slot, which the loader may fill at the first call.
pub const JUMP_SLOT: u32 = 7;
/// The relocations that put a symbol's address into a word.
pub const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, JUMP_SLOT];

/// A call that has not been made yet. A router may change its arguments.
#[repr(C)]
pub struct Call {
    pub arguments: [usize; 6],
    /// The count of vector registers, for a variadic function.
    vectors: usize,
    pub caller: Address,
}

/// Calls the router in `r10` with the context in `r11` and the [`Call`], then jumps to the address
/// that it returns. No hooked function takes floating-point arguments, so none are saved.
///
/// # Safety
/// Only [`export!`] and [`thunks!`] jump here.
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
#[macro_export]
macro_rules! export {
    ($name:ident, $router:path, $context:path) => {
        $crate::export!($name as stringify!($name), $router, $context);
    };
    ($name:ident as $symbol:expr, $router:path, $context:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                "lea r10, [rip + {router}]",
                "lea r11, [rip + {context}]",
                "jmp {enter}",
                router = sym $router,
                context = sym $context,
                enter = sym $crate::enter,
            )
        }
    };
}

#[doc(hidden)]
pub const THUNK_SIZE: usize = 16;

/// Defines `fn $name(index: usize) -> Address`, which gives one of `$count` trampolines. `$router` is
/// an `extern "C" fn(usize, &mut Call) -> Address`, and gets the index.
#[macro_export]
macro_rules! thunks {
    ($name:ident, $count:expr, $router:path) => {
        fn $name(index: usize) -> $crate::Address {
            #[unsafe(naked)]
            unsafe extern "C" fn table() {
                core::arch::naked_asm!(
                    ".set .Ljitcache_thunk, 0",
                    ".rept {count}",
                    // `mov r11d, index` and `jmp 2f`, spelled out so that each has the same size.
                    ".byte 0x41, 0xbb",
                    ".long .Ljitcache_thunk",
                    ".byte 0xe9",
                    ".long 2f - . - 4",
                    ".fill {padding}, 1, 0xcc",
                    ".set .Ljitcache_thunk, .Ljitcache_thunk + 1",
                    ".endr",
                    "2:",
                    "lea r10, [rip + {router}]",
                    "jmp {enter}",
                    count = const $count,
                    padding = const $crate::THUNK_SIZE - 11,
                    router = sym $router,
                    enter = sym $crate::enter,
                )
            }
            (table as $crate::Address).wrapping_byte_add(index * $crate::THUNK_SIZE)
        }
    };
}
