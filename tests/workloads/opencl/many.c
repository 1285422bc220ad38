// many KEYS THREADS SEED: each thread builds and runs all the programs, in an order of its own.
#include "host.h"

#include <pthread.h>

enum { LIMIT = 64 };

static int keys;

static void *build_all(void *start) {
  unsigned seed = (uintptr_t)start;
  int order[LIMIT];
  for (int i = 0; i < keys; i++) {
    int other = rand_r(&seed) % (i + 1);
    order[i] = other == i ? i : order[other];
    order[other] = i;
  }
  for (int i = 0; i < keys; i++) build_and_run(100 + order[i]);
  return NULL;
}

int main(int argc, char **argv) {
  check(argc != 4, "usage: many KEYS THREADS SEED");
  keys = atoi(argv[1]);
  int count = atoi(argv[2]);
  uintptr_t seed = atoi(argv[3]);
  open_devices(0);
  pthread_t threads[LIMIT];
  for (int i = 0; i < count; i++)
    CHECK(pthread_create(&threads[i], NULL, build_all, (void *)(seed * LIMIT + i)));
  for (int i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL));
  puts("right");
}
