// Things that C programs do, and that a library inside them must bear. The argument picks one.
#include "host.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

// A driver's worker threads do not survive a fork, so the child builds without launching.
static void fork_after_use(void) {
  build_and_run(1);
  pid_t child = fork();
  if (child == 0) {
    cl_program program = from_source("kernel void value(global int *out) { *out = 2; }");
    CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    kernel_of(program, "value");
    _exit(0);
  }
  build_and_run(3);
  int status;
  check(waitpid(child, &status, 0) != child || status, "the child");
  build_and_run(4);
}

static void fork_and_exec(void) {
  build_and_run(1);
  pid_t child = fork();
  if (child == 0) _exit(execlp("true", "true", NULL));
  int status;
  check(waitpid(child, &status, 0) != child || status, "the child");
  check(wait(NULL) != -1, "a child that is not ours");
  build_and_run(2);
}

static void last_build(void) {
  build_and_run(2);
  puts("built while exiting");
}

static void build_from_atexit(void) {
  build_and_run(1);
  atexit(last_build);
}

static void expect_no_socket(void) {
  struct stat status;
  for (int file = 3; file < 64; file++)
    if (!fstat(file, &status) && S_ISSOCK(status.st_mode)) abort();
}

// The handler stands for a driver's, which frees what its threads may still use. From then on, to
// wake the daemon would give those threads the processor.
static void tear_down_at_exit(void) {
  atexit(expect_no_socket);
  build_and_run(1);
}

// The numbers are then taken by files of ours, which nobody else may write to or close.
static void close_descriptors(void) {
  enum { FIRST = 3, END = 64 };
  build_and_run(1);
  for (int file = FIRST; file < 1024; file++) close(file);
  for (int file = FIRST; file < END; file++)
    check(open("ours", O_RDWR | O_CREAT | O_TRUNC, 0600) != file, "the lowest descriptor");
  build_and_run(2);
  for (int file = FIRST; file < END; file++) {
    struct stat status;
    check(fstat(file, &status) || !S_ISREG(status.st_mode) || status.st_size, "our descriptor");
  }
}

static void close_standard_streams(void) {
  int saved = dup(1);
  for (int file = 0; file < 3; file++) close(file);
  build_and_run(1);
  dup2(saved, 1);
}

static void ignore(int signal) { (void)signal; }

// A profiler's timer, which interrupts system calls.
static void interrupt_often(void) {
  struct sigaction action = {.sa_handler = ignore, .sa_flags = SA_RESTART};
  CHECK(sigaction(SIGALRM, &action, NULL));
  struct itimerval often = {{0, 1000}, {0, 1000}};
  CHECK(setitimer(ITIMER_REAL, &often, NULL));
  build_and_run(1);
}

static void *build_one(void *unused) {
  build_and_run(1);
  return unused;
}

// Forks while another thread is inside a build, once the file "fork" appears. The child lingers.
static void split_during_build(pid_t (*split)(void)) {
  pthread_t builder;
  CHECK(pthread_create(&builder, NULL, build_one, NULL));
  while (access("fork", F_OK)) usleep(10000);
  if (split() == 0) {
    dprintf(1, "%d\nforked\n", getpid());
    pause();
  }
  CHECK(pthread_join(builder, NULL));
}

static void fork_during_build(void) { split_during_build(fork); }

// Runs no fork handlers.
static pid_t bare_clone(void) { return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0); }

static void clone_during_build(void) { split_during_build(bare_clone); }

int main(int argc, char **argv) {
  static const struct scenario scenarios[] = {
      SCENARIO(fork_after_use),    SCENARIO(fork_and_exec),          SCENARIO(build_from_atexit),
      SCENARIO(close_descriptors), SCENARIO(close_standard_streams), SCENARIO(interrupt_often),
      SCENARIO(fork_during_build), SCENARIO(clone_during_build),     SCENARIO(tear_down_at_exit),
      {NULL, NULL},
  };
  check(argc != 2, "usage: unruly SCENARIO");
  open_devices(0);
  play(scenarios, argv[1]);
  puts("right");
}
