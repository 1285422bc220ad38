// Forks in the middle of another thread's first request, wherever that allocates.
#pragma once

#include <stddef.h>

#include "threads.h"

enum { CHILDREN = 64 };

static __thread int is_watched;
static atomic_int allocations, forks_wanted, forks_made;

void *__libc_malloc(size_t size);

// Pauses at each of the first allocations, and then ever more seldom. A pause has an end, since a
// fork handler may be waiting for this thread.
void *malloc(size_t size) {
  if (is_watched && forks_wanted < CHILDREN && ++allocations > forks_wanted * (1 + forks_wanted / 12)) {
    forks_wanted++;
    for (int i = 0; i < 100 && forks_made < forks_wanted; i++) usleep(200);
  }
  return __libc_malloc(size);
}

static void *use_watched(void *unused) {
  is_watched = 1;
  return use_in_thread(unused);
}

static inline void fork_during_first_request(void) {
  pthread_t thread;
  pid_t children[CHILDREN];
  EXPECT(!pthread_create(&thread, NULL, use_watched, NULL));
  while (!has_used) {
    if (forks_made == forks_wanted) {
      usleep(100);
      continue;
    }
    if (!(children[forks_made] = fork())) alarm(HANG / 2), use_cache(), _exit(0);
    forks_made++;
  }
  EXPECT(!pthread_join(thread, NULL) && forks_made > 0);
  for (int i = 0; i < forks_made; i++) expect_success(children[i]);
}
