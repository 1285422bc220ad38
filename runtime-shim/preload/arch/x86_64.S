// The stub's trampolines. `enter` is as in src/x86_64.rs.
	.intel_syntax noprefix
	.text

.macro trampoline name, router, context
	.globl \name
	.type \name, @function
\name:
	mov r11d, \context
	lea r10, [rip + \router]
	jmp enter
	.size \name, . - \name
.endm

	.set index, 0
#define HOOK(name) trampoline name, route_hook, index; .set index, index + 1;
#include "hooks.inc"

// Under glibc's own versions, since a tool above us asks for the next dlsym by version.
	trampoline jitcache_dlsym, route_dlsym, 0
	trampoline jitcache_old_dlsym, route_dlsym, 0
	.symver jitcache_dlsym, dlsym@@GLIBC_2.34
	.symver jitcache_old_dlsym, dlsym@GLIBC_2.2.5

enter:
	.cfi_startproc
	.irp saved, rax, r9, r8, rcx, rdx, rsi, rdi
	push \saved
	.cfi_adjust_cfa_offset 8
	.endr
	mov rdi, r11
	mov rsi, rsp
	call r10
	mov r11, rax
	.irp saved, rdi, rsi, rdx, rcx, r8, r9, rax
	pop \saved
	.cfi_adjust_cfa_offset -8
	.endr
	jmp r11
	.cfi_endproc

	.section .note.GNU-stack, "", @progbits
