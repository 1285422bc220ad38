// A request to the C API, with a made-up build that needs no lock and no stack.
#pragma once

#include <jitcache.h>
#include <string.h>

#include "expect.h"

static inline int make_up(void *text, jitcache_output *output) {
  memcpy(jitcache_output_allocate(output, strlen(text)), text, strlen(text));
  return 0;
}

// Returns whether it was a hit. `build` must end in `make_up`.
static inline bool request(const char *text, jitcache_build_fn build) {
  jitcache_description description = {
      .struct_size = sizeof description,
      .backend = "test/build",
      .device = "none",
      .compiler = "none",
      .inputs = &(jitcache_bytes){text, strlen(text)},
      .input_count = 1,
  };
  const jitcache_binary *binary;
  EXPECT(jitcache_get_or_build(&description, build, (void *)text, &binary) == JITCACHE_OK);
  EXPECT(binary->size == strlen(text) && !memcmp(binary->data, text, binary->size));
  bool hit = binary->hit;
  jitcache_binary_free(binary);
  return hit;
}
