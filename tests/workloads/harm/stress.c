// Mixes builds with fork, dlopen, dlclose, signals and the ends of threads.
//
//   stress FIRST_SEED ROUNDS PLUGIN LIBJITCACHE
//
// Each round is a new process, so that each has a first use. The working folder has v.h.
#include "../builder/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>

// The C API is looked up, and only in some rounds.
#include <jitcache.h>
static void *api;
static __typeof__(jitcache_get_or_build) *get_or_build;
static __typeof__(jitcache_output_allocate) *output_allocate;
static __typeof__(jitcache_binary_free) *binary_free;
#define jitcache_get_or_build get_or_build
#define jitcache_output_allocate output_allocate
#define jitcache_binary_free binary_free

#include "request.h"
#include "threads.h"

enum { THREADS = 3, STEPS = 5 };
static const char *plugin;
static pthread_key_t at_thread_exit;

static void build_number(unsigned number) {
  char source[128], result[RESULT_SIZE];
  snprintf(source, sizeof source, "#include \"v.h\"\n" VALUE_SOURCE("VALUE + %u"), number);
  build(source, "-I.", result);
  EXPECT(atoi(result) == 5 + (int)number);
}

static void use_cache(void) { build_number(0); }

static void last_build(void *unused) { (void)unused, build_number(1); }

static void *build_and_leave(void *unused) {
  pthread_setspecific(at_thread_exit, "");
  use_cache();
  pthread_exit(unused);
}

// Only what a signal handler may call.
static void touch_files(int signal) {
  int before = errno;
  struct stat status;
  EXPECT(!close(open("v.h", O_RDONLY)) && !stat("v.h", &status) && access("absent", F_OK));
  EXPECT(errno == ENOENT && time(NULL));
  (void)signal, errno = before;
}

// A compiler's own locks may be held in the child, so it stays away from the compiler.
static void fork_a_child(int executes) {
  pid_t child = fork();
  if (child) return expect_success(child);
  alarm(HANG / 2);
  touch_files(0);
  EXPECT(getenv("PATH"));
  if (api) request("forked", make_up);
  if (executes) execl("/bin/true", "true", NULL);
  _exit(0);
}

static void open_and_close(const char *library) {
  void *handle = dlopen(library, RTLD_NOW);
  EXPECT(handle && !dlsym(handle, "absent") && dlerror() && !dlclose(handle));
}

static void *work(void *start) {
  unsigned seed = (size_t)start;
  pthread_t thread;
  for (int step = 0; step < STEPS; step++) {
    switch (rand_r(&seed) % 10) {
      case 0: build_number(rand_r(&seed) % 1000000); break;
      case 1: case 2: build_number(rand_r(&seed) % 4); break;
      case 3: case 4: fork_a_child(rand_r(&seed) % 2); break;
      case 5: open_and_close(plugin); break;
      case 6: open_and_close(getenv("BUILDER_LIBRARY")); break;
      case 7: if (api) request("threaded", make_up); break;
      case 8: usleep(rand_r(&seed) % 3000); break;
      default:
        EXPECT(!pthread_create(&thread, NULL, build_and_leave, NULL) && !pthread_join(thread, NULL));
    }
  }
  return NULL;
}

static void play_round(unsigned seed, const char *library) {
  alarm(HANG);
  if (seed % 2) {
    EXPECT(api = dlopen(library, RTLD_NOW));
    get_or_build = dlsym(api, "jitcache_get_or_build");
    output_allocate = dlsym(api, "jitcache_output_allocate");
    binary_free = dlsym(api, "jitcache_binary_free");
  }
  EXPECT(!pthread_key_create(&at_thread_exit, last_build));
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = touch_files, .sa_flags = SA_RESTART}, NULL);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    EXPECT(!pthread_create(&threads[i], NULL, work, (void *)(size_t)rand_r(&seed)));
  for (int i = 0; i < THREADS; i++) {
    while (pthread_tryjoin_np(threads[i], NULL)) {
      pthread_kill(threads[i + rand_r(&seed) % (THREADS - i)], SIGUSR1);
      usleep(rand_r(&seed) % 4000);
    }
  }
  if (api) EXPECT(!dlclose(api));
  exit(0);
}

int main(int argc, char **argv) {
  EXPECT(argc == 5);
  plugin = argv[3];
  start_compiler();
  for (int seed = atoi(argv[1]), left = atoi(argv[2]); left--; seed++) {
    dprintf(1, "round %d\n", seed);
    pid_t round = fork();
    if (!round) play_round(seed, argv[4]);
    expect_success(round);
  }
}
