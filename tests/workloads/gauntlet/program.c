// Builds on a thread, and ends with a message and a status that must come through.
#include <pthread.h>
#include <stdio.h>

int build_value(void);

static void *build(void *value) {
  *(int *)value = build_value();
  return NULL;
}

int main(void) {
  pthread_t thread;
  int value = 0;
  if (pthread_create(&thread, NULL, build, &value) || pthread_join(thread, NULL)) return 1;
  printf("value %d\n", value);
  fputs("a complaint\n", stderr);
  return 3;
}
