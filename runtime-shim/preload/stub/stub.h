// What the stub's C and assembly share.
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

// `struct call`, a call that has not been made yet.
#include ARCH_HEADER

// The index of the hook called `name`, or -1. It calls nothing, since a sanitizer may not be ready.
int hook_named(const char *name);

// The function called `name` that comes after the stub in the global scope, or NULL.
void *find_next(const char *name);

// Hands a program that may be a compiler to the shim. It returns if `main` is to run.
void start_command(const char *program, int count, char **arguments);

// The routers, which return where the call goes.
void *route_hook(size_t index, struct call *call);
void *route_dlsym(size_t unused, struct call *call);

#pragma GCC visibility pop
