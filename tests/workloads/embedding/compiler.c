// A compiler that does what no real one has been seen to do. Its result is a number, which it
// learns from `path` in the way that `way` names.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *path;
static long result;
static sem_t asked, answered;

static void *read_file(void *unused) {
  FILE *file = fopen(path, "r");
  result = file ? fgetc(file) : -1;
  if (file) fclose(file);
  return unused;
}

static void *serve(void *unused) {
  while (!sem_wait(&asked)) read_file(unused), sem_post(&answered);
  return unused;
}

// Its pool is older than any build.
__attribute__((constructor)) static void start(void) {
  sem_init(&asked, 0, 0), sem_init(&answered, 0, 0);
  pthread_create(&(pthread_t){0}, NULL, serve, NULL);
}

long compile(const char *way, const char *given) {
  char name[4096] = "";
  pthread_t thread;
  path = given, result = 0;
  // The sign of a preprocessor at work.
  if (strcmp(way, "unseen")) (void)!access(".", F_OK);
  if (!strcmp(way, "thread")) pthread_create(&thread, NULL, read_file, NULL), pthread_join(thread, NULL);
  if (!strcmp(way, "pool")) sem_post(&asked), sem_wait(&answered);
  if (!strcmp(way, "readlink") && readlink(path, name, sizeof name - 1) > 0) result = strlen(name);
  if (!strcmp(way, "realpath") && realpath(path, name)) result = strlen(name);
  if (!strcmp(way, "opendir")) {
    DIR *folder = opendir(path);
    while (readdir(folder)) result++;
    closedir(folder);
  }
  if (!strcmp(way, "openat")) {
    int folder = open(path, O_PATH), file = openat(folder, "file", O_RDONLY);
    (void)!read(file, &result, 1), close(file), close(folder);
  }
  if (!strcmp(way, "program")) result = system("true");
  return result;
}
