/* jitcache's C API: get a compiled binary from the cache, or build and store it.
 * Every function may be called from any thread. docs/embedding.md is the manual.
 *
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef JITCACHE_H
#define JITCACHE_H

/* Written by cbindgen. To change it, edit src/embedding/abi.rs and run `make header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The call returned a binary.
 */
#define JITCACHE_OK 0

/**
 * The callback failed, or left no binary. Nothing was stored.
 */
#define JITCACHE_BUILD_FAILED 1

/**
 * An argument is wrong, and jitcache_last_error says which. The callback did not run.
 */
#define JITCACHE_INVALID_ARGUMENT 2

/**
 * Where a callback leaves its binary.
 */
typedef struct jitcache_output jitcache_output;

/**
 * Some bytes. `data` may be NULL if `size` is 0.
 */
typedef struct jitcache_bytes {
  const void *data;
  size_t size;
} jitcache_bytes;

/**
 * A specialization constant.
 */
typedef struct jitcache_constant {
  uint32_t id;
  struct jitcache_bytes value;
} jitcache_constant;

/**
 * Everything that changes a build's output. Start from zeros, and set `struct_size`, `backend`,
 * `device`, `compiler` and the inputs. Any other string may be NULL, which is the same as "".
 */
typedef struct jitcache_description {
  /**
   * `sizeof(jitcache_description)`. Later versions add members at the end.
   */
  size_t struct_size;
  /**
   * The runtime and the step, in UTF-8, such as "my-runtime/build".
   */
  const char *backend;
  /**
   * What decides the instruction set. Never a serial number, slot or ordinal.
   */
  const char *device;
  /**
   * Adds this machine's CPU features, which a CPU device's name does not tell.
   */
  bool device_is_host_cpu;
  /**
   * The driver's version. Never a path or a time.
   */
  const char *compiler;
  /**
   * The paths of the compiler's libraries. Only their build ids, or else their contents, count.
   */
  const char *const *compiler_files;
  size_t compiler_file_count;
  /**
   * Each image, source and included file, in order. There is at least one.
   */
  const struct jitcache_bytes *inputs;
  size_t input_count;
  const char *compile_options;
  const char *link_options;
  /**
   * In any order. The last value for an id counts.
   */
  const struct jitcache_constant *constants;
  size_t constant_count;
  /**
   * The variables and other settings that change the code, in a form of your choice.
   */
  const char *environment;
} jitcache_description;

/**
 * Runs the real build, writes the binary to jitcache_output_allocate's memory, and returns 0. It
 * runs on the caller's thread, and must not throw or `longjmp`.
 */
typedef int (*jitcache_build_fn)(void *user_data, struct jitcache_output *output);

/**
 * A result. Only the library makes one, and jitcache_binary_free frees it.
 */
typedef struct jitcache_binary {
  /**
   * Read-only, and aligned as `malloc` aligns.
   */
  const void *data;
  size_t size;
  /**
   * Whether it came from the cache.
   */
  bool hit;
} jitcache_binary;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Sets `*binary` to the described build's result and returns JITCACHE_OK, or sets it to NULL. If the
 * cache has no result, or does not work, `build` runs once. No argument is kept after the call.
 */
int jitcache_get_or_build(const struct jitcache_description *description,
                          jitcache_build_fn build,
                          void *user_data,
                          const struct jitcache_binary **binary);

/**
 * As jitcache_get_or_build, after the driver refused `rejected`. An entry that still holds that
 * binary is removed and built again. `rejected` stays yours to free.
 */
int jitcache_replace_rejected(const struct jitcache_description *description,
                              const struct jitcache_binary *rejected,
                              jitcache_build_fn build,
                              void *user_data,
                              const struct jitcache_binary **binary);

/**
 * Returns room for a binary of exactly `size` bytes, or NULL if `size` is 0 or too large. The room is
 * the library's, and is yours to write until the callback returns or calls this again.
 */
void *jitcache_output_allocate(struct jitcache_output *output,
                               size_t size);

/**
 * Frees a result, from any thread. NULL is allowed.
 */
void jitcache_binary_free(const struct jitcache_binary *binary);

/**
 * Why this thread's last request returned no binary, or "". The string is never freed.
 */
const char *jitcache_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* JITCACHE_H */
