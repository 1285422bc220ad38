// Holds the C API to its header. Its "compiler" returns the number of builds so far.
#include <assert.h>
#include <jitcache.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static atomic_int builds;

static int count(void *user_data, jitcache_output *output) {
  assert(user_data == &builds);
  assert(!jitcache_output_allocate(output, SIZE_MAX) && jitcache_output_allocate(output, 100));
  *(int *)jitcache_output_allocate(output, sizeof(int)) = ++builds;
  return 0;
}

static int refuse(void *user_data, jitcache_output *output) { return !count(user_data, output); }

static int forget(void *user_data, jitcache_output *output) { return !user_data || !output; }

static const jitcache_bytes inputs[] = {{"ab", 2}, {"c", 1}, {"a", 1}, {"bc", 2}, {NULL, 1}};
static const jitcache_constant constants[] = {{1, {"x", 1}}, {2, {"y", 1}}, {1, {"x", 1}}};
static const jitcache_description plain = {
    .struct_size = sizeof plain, .backend = "test/build", .device = "device", .compiler = "1.0",
    .inputs = inputs, .input_count = 2, .constants = constants, .constant_count = 2};

// The plain description, with some members changed.
#define WITH(...) ({ static jitcache_description d; d = plain; __VA_ARGS__; &d; })

static int get(const jitcache_description *description, bool hit) {
  const jitcache_binary *binary;
  int before = builds;
  assert(jitcache_get_or_build(description, count, &builds, &binary) == JITCACHE_OK);
  assert(binary->hit == hit && builds == before + !hit && !*jitcache_last_error());
  assert(binary->size == sizeof(int) && (uintptr_t)binary->data % 16 == 0);
  int number = *(const int *)binary->data;
  jitcache_binary_free(binary);
  return number;
}

static void fails(const jitcache_description *description, jitcache_build_fn build, int status,
                  const char *cause) {
  const jitcache_binary *binary = &(jitcache_binary){0};
  assert(jitcache_get_or_build(description, build, &builds, &binary) == status && !binary);
  assert(strstr(jitcache_last_error(), cause));
  jitcache_binary_free(binary);
}

static void misses_then_hits(const jitcache_description *description) {
  int built = get(description, false);
  assert(get(description, true) == built);
}

static void key(void) {
  FILE *library = fopen("compiler", "w");
  fputs("old", library), fflush(library);
  const char *files[] = {"compiler"};
  misses_then_hits(&plain);
  misses_then_hits(WITH(d.backend = "test/link"));
  misses_then_hits(WITH(d.device = "other"));
  misses_then_hits(WITH(d.device_is_host_cpu = true));
  misses_then_hits(WITH(d.compiler = "2.0"));
  misses_then_hits(WITH(d.compiler_files = files, d.compiler_file_count = 1));
  fputs("er", library), fclose(library);
  misses_then_hits(WITH(d.compiler_files = files, d.compiler_file_count = 1));
  misses_then_hits(WITH(d.inputs = inputs + 2));
  misses_then_hits(WITH(d.compile_options = "-g"));
  misses_then_hits(WITH(d.link_options = "-g"));
  misses_then_hits(WITH(d.constant_count = 1));
  misses_then_hits(WITH(d.environment = "MODE=4"));
  assert(get(WITH(d.constants = constants + 1, d.link_options = ""), true) == 1);

  files[0] = "absent";
  for (int i = 0; i < 2; i++) get(WITH(d.compiler_files = files, d.compiler_file_count = 1), false);
}

static void errors(void) {
  fails(NULL, count, JITCACHE_INVALID_ARGUMENT, "description");
  fails(&plain, NULL, JITCACHE_INVALID_ARGUMENT, "callback");
  fails(WITH(d.struct_size = 8), count, JITCACHE_INVALID_ARGUMENT, "struct_size");
  fails(WITH(d.struct_size = SIZE_MAX), count, JITCACHE_INVALID_ARGUMENT, "struct_size");
  fails(WITH(d.backend = "\xff"), count, JITCACHE_INVALID_ARGUMENT, "backend");
  fails(WITH(d.device = NULL), count, JITCACHE_INVALID_ARGUMENT, "device");
  fails(WITH(d.compiler = ""), count, JITCACHE_INVALID_ARGUMENT, "compiler");
  fails(WITH(d.input_count = 0), count, JITCACHE_INVALID_ARGUMENT, "input_count");
  fails(WITH(d.input_count = 5), count, JITCACHE_INVALID_ARGUMENT, "no data");
  fails(WITH(d.constants = NULL), count, JITCACHE_INVALID_ARGUMENT, "constants");
  assert(jitcache_get_or_build(&plain, count, &builds, NULL) == JITCACHE_INVALID_ARGUMENT);
  assert(builds == 0);
  fails(&plain, refuse, JITCACHE_BUILD_FAILED, "failed");
  fails(&plain, forget, JITCACHE_BUILD_FAILED, "no binary");
  misses_then_hits(&plain);
}

static void newer(void) {
  struct { jitcache_description known; const char *added; } later = {plain, NULL};
  later.known.struct_size = sizeof later;
  get(&plain, false), get(&later.known, true);
  later.added = "something that changes the code";
  get(&later.known, false), get(&later.known, false);
}

static void rejection(void) {
  const jitcache_binary *bad, *good;
  assert(!jitcache_get_or_build(&plain, count, &builds, &bad));
  // The second report comes too late, and must not remove the replacement.
  for (int late = 0; late < 2; late++) {
    assert(!jitcache_replace_rejected(&plain, bad, count, &builds, &good));
    assert(good->hit == late && *(const int *)good->data == 2 && *(const int *)bad->data == 1);
    jitcache_binary_free(good);
  }
  jitcache_binary_free(bad);
}

static void *ask(void *result) {
  assert(!jitcache_get_or_build(&plain, count, &builds, result));
  return NULL;
}

static void threads(void) {
  pthread_t all[8];
  const jitcache_binary *results[8];
  for (int i = 0; i < 8; i++) pthread_create(&all[i], NULL, ask, &results[i]);
  for (int i = 0; i < 8; i++) {
    pthread_join(all[i], NULL);
    assert(*(const int *)results[i]->data == 1);
    jitcache_binary_free(results[i]);
  }
}

static void alone(void) { get(&plain, false), get(&plain, false); }

int main(int argc, char **argv) {
#define PLAY(name) if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0
  PLAY(key); PLAY(errors); PLAY(newer); PLAY(rejection); PLAY(threads); PLAY(alone);
  return 2;
}
