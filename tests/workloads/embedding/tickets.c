// The two steps of the C API. The first argument picks what to do.
#define _GNU_SOURCE
#include <jitcache.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(it) ((it) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #it), exit(1)))

static const jitcache_hit *hit;
static jitcache_ticket *ticket;

static void look_up(uint32_t deadline_millis) {
  jitcache_description build = {
      .struct_size = sizeof build,
      .backend = "test/steps",
      .device = "any",
      .compiler = "1",
      .inputs = &(jitcache_bytes){"source", 6},
      .input_count = 1,
  };
  jitcache_lookup_options options = {sizeof options, .deadline_millis = deadline_millis};
  EXPECT(jitcache_lookup(&build, &options, &hit, &ticket) == JITCACHE_OK && !hit != !ticket);
}

static void add(const char *code) {
  jitcache_bytes content = {code, strlen(code)};
  EXPECT(jitcache_ticket_add_part(ticket, "code", content, true) == JITCACHE_OK);
}

static void *store(void *unused) {
  jitcache_ticket_store(ticket);
  return unused;
}

// The result is `code` and the file made/bin/tool. It depends on v.h and on SETTING.
static void build(const char *code) {
  look_up(0);
  if (hit) {
    EXPECT(hit->part_count == 2 && !hit->parts[0].is_file && hit->parts[1].is_file);
    EXPECT(!strcmp(hit->parts[0].name, "code") && !strcmp(hit->parts[1].name, "bin/tool"));
    EXPECT(jitcache_hit_restore(hit, "restored") == JITCACHE_OK);
    printf("hit %.*s\n", (int)hit->parts[0].content.size, (const char *)hit->parts[0].content.data);
    jitcache_hit_free(hit);
    return;
  }
  printf("%s %s\n", jitcache_ticket_is_audit(ticket) ? "audit" : "built", code);
  add(code);
  EXPECT(jitcache_ticket_add_file(ticket, "made", "bin/tool", false) == JITCACHE_OK);
  EXPECT(jitcache_ticket_saw_file(ticket, "v.h") == JITCACHE_OK);
  EXPECT(jitcache_ticket_saw_variable(ticket, "SETTING") == JITCACHE_OK);
  pthread_t other;
  EXPECT(!pthread_create(&other, NULL, store, NULL) && !pthread_join(other, NULL));
}

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  if (!strcmp(argv[1], "build")) build(argv[2]);
  if (!strcmp(argv[1], "escape")) {
    look_up(0), add("part of a result");
    EXPECT(jitcache_ticket_add_file(ticket, "made", "../v.h", false) == JITCACHE_FILE_ERROR);
    jitcache_ticket_store(ticket);
  }
  if (!strcmp(argv[1], "fork")) {
    look_up(0), add("the child's");
    int status;
    if (!fork()) _exit(jitcache_ticket_will_store(ticket) + (jitcache_ticket_store(ticket), 0));
    EXPECT(wait(&status) > 0 && !status && jitcache_ticket_will_store(ticket));
    jitcache_ticket_free(ticket);
  }
  // The second lookup waits for the first ticket, which nothing but its deadline ends.
  if (!strcmp(argv[1], "deadline")) {
    look_up(100);
    build(argv[2]);
  }
}
