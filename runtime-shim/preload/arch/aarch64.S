// The stub's trampolines. `enter` is as in src/aarch64.rs.
	.text
	.balign 4

.macro trampoline name, router, context
	.globl \name
	.type \name, %function
\name:
	movz x10, #\context
	adr x9, \router
	b enter
	.size \name, . - \name
.endm

	.set index, 0
#define HOOK(name) trampoline name, route_hook, index; .set index, index + 1;
#include "hooks.inc"

// Under glibc's own versions, since a tool above us asks for the next dlsym by version.
	trampoline jitcache_dlsym, route_dlsym, 0
	trampoline jitcache_old_dlsym, route_dlsym, 0
	.symver jitcache_dlsym, dlsym@@GLIBC_2.34
	.symver jitcache_old_dlsym, dlsym@GLIBC_2.17

enter:
	.cfi_startproc
	stp x29, x30, [sp, #-96]!
	.cfi_def_cfa_offset 96
	.cfi_offset x29, -96
	.cfi_offset x30, -88
	mov x29, sp
	stp x0, x1, [sp, #16]
	stp x2, x3, [sp, #32]
	stp x4, x5, [sp, #48]
	stp x6, x7, [sp, #64]
	str x8, [sp, #80]
	mov x0, x10
	mov x1, sp
	blr x9
	mov x16, x0
	ldr x8, [sp, #80]
	ldp x6, x7, [sp, #64]
	ldp x4, x5, [sp, #48]
	ldp x2, x3, [sp, #32]
	ldp x0, x1, [sp, #16]
	ldp x29, x30, [sp], #96
	.cfi_def_cfa_offset 0
	.cfi_restore x29
	.cfi_restore x30
	br x16
	.cfi_endproc

	.section .note.GNU-stack, "", %progbits
