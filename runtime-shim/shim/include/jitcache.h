/* jitcache's C API: get a compiled binary from the cache, or build and store it.
 * Every function may be called from any thread. docs/embedding.md is the manual.
 *
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef JITCACHE_H
#define JITCACHE_H

/* Written by cbindgen. To change it, edit src/embedding/ and run `make header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/**
 * The call succeeded.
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
 * A file cannot be read or written, and errno says why.
 */
#define JITCACHE_FILE_ERROR 3

/**
 * Where a callback leaves its binary.
 */
typedef struct jitcache_output jitcache_output;

/**
 * Leave to build. Others who want the same result wait until jitcache_ticket_store, _bypass, _fail
 * or _free ends it. One thread at a time may use it, and any may end it. It is void in a forked
 * child.
 */
typedef struct jitcache_ticket jitcache_ticket;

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
 * runs on the caller's thread, which may be cancelled meanwhile. It must not throw or `longjmp`.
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

/**
 * How to look a build up. Start from zeros, and set `struct_size`.
 */
typedef struct jitcache_lookup_options {
  /**
   * `sizeof(jitcache_lookup_options)`.
   */
  size_t struct_size;
  /**
   * Neither wait for another's build, nor make others wait. The ticket can still store.
   */
  bool no_lease;
  /**
   * Take no hit, so that the new result replaces what is cached.
   */
  bool replace;
  /**
   * How long others wait for the ticket at most. 0 leaves that to the daemon's limit.
   */
  uint32_t deadline_millis;
} jitcache_lookup_options;

/**
 * A named part of a result.
 */
typedef struct jitcache_part {
  /**
   * As it was added. For a file, its name relative to the folder.
   */
  const char *name;
  /**
   * Read-only.
   */
  struct jitcache_bytes content;
  bool is_file;
} jitcache_part;

/**
 * A cached result. Only the library makes one.
 */
typedef struct jitcache_hit {
  /**
   * In the order in which they were added.
   */
  const struct jitcache_part *parts;
  size_t part_count;
} jitcache_hit;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Why this thread's last request did not succeed, or "". The string is never freed.
 */
const char *jitcache_last_error(void);

/**
 * Sets `*binary` to the described build's result and returns JITCACHE_OK, or sets it to NULL. If the
 * cache has no result, or does not work, `build` runs once. In an audit whose result differs from
 * the hit, it runs again to see whether it repeats itself. No argument is kept after the call.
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
 * Looks a build up, waiting if somebody else is building it. Sets one of `*hit` and `*ticket`, and
 * the other to NULL. A cache that is off or does not work gives a ticket that stores nothing.
 * `options` may be NULL. No argument is kept after the call.
 */
int jitcache_lookup(const struct jitcache_description *description,
                    const struct jitcache_lookup_options *options,
                    const struct jitcache_hit **hit,
                    struct jitcache_ticket **ticket);

/**
 * Writes a hit's files into `folder`, each whole or not at all, with its mode. Nothing is written
 * outside `folder`.
 */
int jitcache_hit_restore(const struct jitcache_hit *hit, const char *folder);

/**
 * Frees a hit that was used, and counts it. NULL is allowed.
 */
void jitcache_hit_free(const struct jitcache_hit *hit);

/**
 * Frees a hit that is sound and was not used. The run's summary does not count it. NULL is allowed.
 */
void jitcache_hit_discard(const struct jitcache_hit *hit);

/**
 * Frees a hit that cannot be loaded, and looks again as jitcache_lookup does. The new result
 * replaces it.
 */
int jitcache_hit_refuse(const struct jitcache_hit *refused,
                        const struct jitcache_hit **hit,
                        struct jitcache_ticket **ticket);

/**
 * False if the cache is turned off or set up wrongly, or if JITCACHE_SKIP names `backend`.
 */
bool jitcache_is_enabled(const char *backend);

/**
 * Records that a build is not looked up. `reason` is the kind of cause, in up to 64 bytes of a-z,
 * 0-9 and "-". `detail` is for people, and may be NULL.
 */
int jitcache_bypass(const char *backend, const char *reason, const char *detail);

/**
 * Fills the 32 bytes at `digest` with what identifies a file: its ELF build id, or else the hash of
 * its content, which is worked out once per user and node.
 */
int jitcache_identify_file(const char *file, uint8_t *digest);

/**
 * Whether a result would be stored or compared. If not, its parts need not be added.
 */
bool jitcache_ticket_will_store(const struct jitcache_ticket *ticket);

/**
 * Whether there was a hit, which JITCACHE_MODE=audit compares with this build. Make the build go
 * past any other cache.
 */
bool jitcache_ticket_is_audit(const struct jitcache_ticket *ticket);

/**
 * Adds a copy of `content` to the result, in place of any part called `name`, which is UTF-8 and
 * does not start with "file ". `is_stable` says that two real builds give the same bytes: an audit
 * compares such parts.
 */
int jitcache_ticket_add_part(struct jitcache_ticket *ticket,
                             const char *name,
                             struct jitcache_bytes content,
                             bool is_stable);

/**
 * Adds the file `name` in `folder` to the result, with its mode. `name` is UTF-8, and may hold
 * slashes but no "." or ".." step.
 */
int jitcache_ticket_add_file(struct jitcache_ticket *ticket,
                             const char *folder,
                             const char *name,
                             bool is_stable);

/**
 * Says that the build reads the file at `file`, or looks there in vain. The result is served only
 * where the same holds. A relative path starts at each reader's working folder.
 */
int jitcache_ticket_saw_file(struct jitcache_ticket *ticket, const char *file);

/**
 * Says that the build reads the variable `name`. Only a salted hash of its value is stored.
 */
int jitcache_ticket_saw_variable(struct jitcache_ticket *ticket, const char *name);

/**
 * Says how long the build took. Otherwise it is the time from the lookup to the ticket's end.
 */
void jitcache_ticket_set_build_micros(struct jitcache_ticket *ticket, uint64_t micros);

/**
 * Stores the result, and frees the ticket. NULL is allowed, here and in the next three.
 */
void jitcache_ticket_store(struct jitcache_ticket *ticket);

/**
 * Says why a build that succeeded cannot be cached, as jitcache_bypass does, and frees the ticket.
 */
int jitcache_ticket_bypass(struct jitcache_ticket *ticket, const char *reason, const char *detail);

/**
 * Says that the build failed, and frees the ticket. Those who waited all build.
 */
void jitcache_ticket_fail(struct jitcache_ticket *ticket);

/**
 * Frees a ticket under which nothing was built. One of those who waited builds.
 */
void jitcache_ticket_free(struct jitcache_ticket *ticket);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* JITCACHE_H */
