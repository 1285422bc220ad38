//! Each item means what its namesake in `x86_64.rs` does.

use core::{arch::naked_asm, ffi::CStr};

use crate::Address;

pub const OLDEST_GLIBC: &CStr = c"GLIBC_2.17";

pub const PLATFORMS: &[&str] = &["aarch64"];
pub const NARROW_PLATFORMS: &[&str] = &["v8l"];
pub const NARROW_MACHINE: u32 = 40;
pub const NARROW_FLAGS: u32 = 0x0500_0000;

pub const JUMP_SLOT: u32 = 1026;
pub const ADDRESS_RELOCATIONS: [u32; 3] = [257, 1025, JUMP_SLOT];

#[repr(C)]
pub struct Call {
    frame: usize,
    pub caller: Address,
    pub arguments: [usize; 6],
    /// Two more arguments, the address for a large result, and padding.
    further: [usize; 4],
}

/// Takes the router in `x9` and the context in `x10`. The linker's veneers may use `x16` and `x17`.
///
/// # Safety
/// Only [`export!`] and [`thunks!`] jump here.
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-96]!",
        ".cfi_def_cfa_offset 96",
        ".cfi_offset x29, -96",
        ".cfi_offset x30, -88",
        "mov x29, sp",
        "stp x0, x1, [sp, #16]",
        "stp x2, x3, [sp, #32]",
        "stp x4, x5, [sp, #48]",
        "stp x6, x7, [sp, #64]",
        "str x8, [sp, #80]",
        "mov x0, x10",
        "mov x1, sp",
        "blr x9",
        "mov x16, x0",
        "ldr x8, [sp, #80]",
        "ldp x6, x7, [sp, #64]",
        "ldp x4, x5, [sp, #48]",
        "ldp x2, x3, [sp, #32]",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #96",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        // A function that checks its callers' branches accepts a jump only through x16 or x17.
        "br x16",
        ".cfi_endproc",
    )
}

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
                "adrp x9, {router}",
                "add x9, x9, :lo12:{router}",
                "adrp x10, {context}",
                "add x10, x10, :lo12:{context}",
                "b {enter}",
                router = sym $router,
                context = sym $context,
                enter = sym $crate::enter,
            )
        }
    };
}

#[doc(hidden)]
pub const THUNK_SIZE: usize = 8;

#[macro_export]
macro_rules! thunks {
    ($name:ident, $count:expr, $router:path) => {
        fn $name(index: usize) -> $crate::Address {
            #[unsafe(naked)]
            unsafe extern "C" fn table() {
                core::arch::naked_asm!(
                    ".set .Ljitcache_thunk, 0",
                    ".rept {count}",
                    "movz x10, #.Ljitcache_thunk",
                    "b 2f",
                    ".set .Ljitcache_thunk, .Ljitcache_thunk + 1",
                    ".endr",
                    "2:",
                    "adrp x9, {router}",
                    "add x9, x9, :lo12:{router}",
                    "b {enter}",
                    count = const $count,
                    router = sym $router,
                    enter = sym $crate::enter,
                )
            }
            (table as $crate::Address).wrapping_byte_add(index * $crate::THUNK_SIZE)
        }
    };
}
