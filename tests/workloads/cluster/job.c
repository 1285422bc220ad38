// job LIBRARY [together] NAME:FIRST:COUNT:MILLISECONDS...
//
// Gets binaries through the C API, from a compiler that only sleeps, one after another or all
// together. It checks each, and prints a line for each real build.
//
// JOB_SIZE is the binaries' size, and with JOB_NOISE they do not compress. JOB_FLAVOUR is a letter
// that the compiler puts into them, and that the key leaves out. With it, the job also prints the
// letter of each binary that it gets.
#include <assert.h>
#include <dlfcn.h>
#include <jitcache.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 64 };

static size_t size = 8192;
static const char *flavour, *is_noise;

static __typeof__(jitcache_get_or_build) *get_or_build;
static __typeof__(jitcache_output_allocate) *allocate;
static __typeof__(jitcache_binary_free) *binary_free;

struct kernel {
  char source[80];
  int milliseconds;
};

// Half of it compresses, as with real code.
static void generate(const struct kernel *kernel, unsigned char *code) {
  unsigned state = 1;
  for (const char *c = kernel->source; *c; c++) state = state * 31 + *c;
  for (size_t i = 0; i < size; i++) code[i] = i < size / 2 || is_noise ? rand_r(&state) : 0;
  code[size - 1] = flavour ? *flavour : 0;
}

static int compile(void *data, struct jitcache_output *output) {
  struct kernel *kernel = data;
  dprintf(STDOUT_FILENO, "%s\n", kernel->source);
  usleep(kernel->milliseconds * 1000);
  generate(kernel, allocate(output, size));
  return 0;
}

static void *get(void *data) {
  struct kernel *kernel = data;
  struct jitcache_bytes input = {kernel->source, strlen(kernel->source)};
  struct jitcache_description description = {.struct_size = sizeof description,
                                             .backend = "job/build",
                                             .device = "any",
                                             .compiler = "sleep",
                                             .inputs = &input,
                                             .input_count = 1};
  const struct jitcache_binary *binary;
  unsigned char *expected = malloc(size);
  generate(kernel, expected);
  int status = get_or_build(&description, compile, kernel, &binary);
  assert(status == 0 && binary->size == size && memcmp(binary->data, expected, size - 1) == 0);
  if (flavour) dprintf(STDOUT_FILENO, "got %c\n", ((const char *)binary->data)[size - 1]);
  free(expected);
  binary_free(binary);
  free(kernel);
  return NULL;
}

int main(int count, char **words) {
  if (getenv("JOB_SIZE")) size = atol(getenv("JOB_SIZE"));
  flavour = getenv("JOB_FLAVOUR");
  is_noise = getenv("JOB_NOISE");
  void *library = dlopen(words[1], RTLD_NOW);
  assert(library);
  get_or_build = dlsym(library, "jitcache_get_or_build");
  allocate = dlsym(library, "jitcache_output_allocate");
  binary_free = dlsym(library, "jitcache_binary_free");
  int together = strcmp(words[2], "together") == 0, started = 0;
  pthread_t threads[MAX_THREADS];
  for (int word = 2 + together; word < count; word++) {
    char name[64];
    int first, length, milliseconds;
    int fields = sscanf(words[word], "%63[^:]:%d:%d:%d", name, &first, &length, &milliseconds);
    assert(fields == 4);
    for (int number = first; number < first + length; number++) {
      struct kernel *kernel = malloc(sizeof *kernel);
      snprintf(kernel->source, sizeof kernel->source, "%s %d", name, number);
      kernel->milliseconds = milliseconds;
      if (together && started < MAX_THREADS) {
        pthread_create(&threads[started++], NULL, get, kernel);
      } else {
        get(kernel);
      }
    }
  }
  while (started > 0) pthread_join(threads[--started], NULL);
}
