// A host of the C API. The first argument picks what it does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include "request.h"
#include "forking.h"

static void use_cache(void) { request("one", make_up); }

static atomic_int is_building, may_finish, cleanups;

static int slowly(void *text, jitcache_output *output) {
  is_building = 1;
  while (!may_finish) usleep(1000);
  return make_up(text, output);
}

static void clean_up(void *unused) { (void)unused, cleanups++; }

static void *request_slowly(void *unused) {
  pthread_cleanup_push(clean_up, NULL);
  request("slow", slowly);
  pthread_testcancel();
  pthread_cleanup_pop(0);
  return unused;
}

// The second thread waits for the build of the first. The cancellation may be put off.
static void cancel(int victim) {
  pthread_t threads[2];
  void *results[2];
  for (int i = 0; i < 2; i++) {
    EXPECT(!pthread_create(&threads[i], NULL, request_slowly, NULL));
    while (!is_building) usleep(1000);
  }
  usleep(100000);
  EXPECT(!pthread_cancel(threads[victim]));
  usleep(100000);
  may_finish = 1;
  for (int i = 0; i < 2; i++) EXPECT(!pthread_join(threads[i], &results[i]));
  EXPECT(results[victim] == PTHREAD_CANCELED && !results[!victim] && cleanups == 1);
  EXPECT(request("slow", make_up));
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static long sleeps(void) {
  struct rusage usage;
  EXPECT(!getrusage(RUSAGE_THREAD, &usage));
  return usage.ru_nvcsw;
}

// Prints the share of its time that went to requests in which it slept, after its first one.
static void keep_asking(double duration) {
  use_cache();
  double blocked = 0;
  for (double start = seconds(), asked; (asked = seconds()) < start + duration;) {
    long before = sleeps();
    use_cache();
    if (sleeps() > before) blocked += seconds() - asked;
  }
  printf("%f\n", blocked / duration);
}

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  alarm(HANG);
  int number = atoi(argv[2]);
  if (!strcmp(argv[1], "fork")) fork_during_first_request();
  if (!strcmp(argv[1], "stack")) on_a_stack_of(number);
  if (!strcmp(argv[1], "cancel")) cancel(number);
  if (!strcmp(argv[1], "load")) {
    use_cache();
    EXPECT(dlopen(argv[2], RTLD_NOW));
  }
  if (!strcmp(argv[1], "ask")) keep_asking(number);
}
