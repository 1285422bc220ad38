// What a compile counter tells a test, and the stalls that a test asks of it. The other side is
// tests/src/counter.rs.
//
// Files are reached by raw system calls, and variables through `environ`, or the shim would take
// them for the compiler's inputs.
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

extern char **environ;

static inline char *variable_of(const char *name) {
  size_t length = strlen(name);
  for (char **entry = environ; entry && *entry; entry++)
    if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
  return NULL;
}

// Appends "KIND DETAIL" to COUNTER_LOG. "build", "compile" and "link" are real work, and "load" is
// a finished binary.
static inline void count(const char *kind, const char *detail) {
  const char *log = variable_of("COUNTER_LOG");
  if (!log) return;
  char line[2048];
  int length = snprintf(line, sizeof line, "%s %.2000s", kind, detail ? detail : "");
  for (int i = 0; i < length; i++)
    if (line[i] == '\n') line[i] = ' ';
  line[length++] = '\n';
  long file = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file < 0 || syscall(SYS_write, file, line, length) != length) abort();
  syscall(SYS_close, file);
}

// Waits for as long as the file that `variable` names exists.
static inline void stall_on(const char *variable) {
  const char *gate = variable_of(variable);
  if (!gate || syscall(SYS_faccessat, AT_FDCWD, gate, F_OK)) return;
  fputs("the build is stalled\n", stderr);
  while (!syscall(SYS_faccessat, AT_FDCWD, gate, F_OK)) usleep(10000);
}

// These two go around the compiler's real work. With COUNTER_ASK=NAME it seems to be a release that
// reads the variable NAME.
static inline void begin_work(const char *kind, const char *options) {
  // The CUDA counter has a `getenv` of its own.
  char *secure_getenv(const char *);
  if (variable_of("COUNTER_ASK")) (void)!secure_getenv(variable_of("COUNTER_ASK"));
  count(kind, options);
  stall_on("COUNTER_STALL_BEFORE");
}

static inline void end_work(void) { stall_on("COUNTER_STALL_AFTER"); }
