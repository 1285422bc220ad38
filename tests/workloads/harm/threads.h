// What hosts do with threads, around a `use_cache` that the including file defines.
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "expect.h"

static void use_cache(void);

static atomic_int has_used;

static inline void *use_in_thread(void *unused) {
  use_cache();
  has_used = 1;
  return unused;
}

static inline void expect_success(pid_t child) {
  int status;
  EXPECT(waitpid(child, &status, 0) == child);
  if (status) dprintf(2, "a child ended with status %#x\n", status), _exit(1);
}

static inline void on_a_stack_of(size_t kib) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  EXPECT(!pthread_attr_setstacksize(&attributes, kib << 10));
  // A large frame would jump over the usual guard, and then crash only in some runs.
  EXPECT(!pthread_attr_setguardsize(&attributes, 1 << 20));
  EXPECT(!pthread_create(&thread, &attributes, use_in_thread, NULL));
  EXPECT(!pthread_join(thread, NULL));
}
