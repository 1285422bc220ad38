// libjitcache-preload.so: the least that can notice a compiler. It exports the hooked names and
// dlsym, and loads libjitcache.so when one of those names is first used. Until then it allocates
// nothing, takes no lock and starts no thread.
#include "stub.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define HOOK(name) #name "\0"
static const char names[] = ""
#include "hooks.inc"
    ;
#undef HOOK
#define HOOK(name) +1
enum {
  HOOK_COUNT = 0
#include "hooks.inc"
};

typedef void *dlsym_fn(void *, const char *);

// What `jitcache_private_attach` gives. `shim/src/entry/stub.rs` is the other side.
struct shim {
  const void *(*hook_named)(const char *name);
  void *(*route_hook)(const void *hook, struct call *call);
  void *(*route_dlsym)(const void *unused, struct call *call);
  void (*start_command)(const char *program, int count, char **arguments);
};

// Threads that race, and a forked child, all arrive at the same values.
#define LOAD(from) __atomic_load_n(&(from), __ATOMIC_ACQUIRE)
#define STORE(to, value) __atomic_store_n(&(to), value, __ATOMIC_RELEASE)

int hook_named(const char *name) {
  // A JIT makes thousands of lookups as it starts, and most end here.
  const char *start = STARTS;
  while (*start && !(start[0] == name[0] && start[1] == name[1] && start[2] == name[2])) start += 3;
  if (!*start) return -1;
  int index = 0;
  for (const char *ours = names; *ours; ours++, index++) {
    const char *theirs = name;
    while (*ours && *ours == *theirs) ours++, theirs++;
    if (*ours == *theirs) return index;
    while (*ours) ours++;
  }
  return -1;
}

// libc's own. Another tool's may not keep the meaning of RTLD_NEXT.
static dlsym_fn *system_dlsym(void) {
  static dlsym_fn *known;
  Dl_info libc;
  if (!LOAD(known) && dladdr(dlvsym, &libc))
    STORE(known, dlvsym(dlopen(libc.dli_fname, RTLD_LAZY | RTLD_NOLOAD), "dlsym", OLDEST_GLIBC));
  return LOAD(known);
}

// A lookup that leaves no error behind. The check after it also keeps it from being a tail call.
static void *find(void *handle, const char *name) {
  void *found = system_dlsym()(handle, name);
  if (!found) dlerror();
  return found;
}

void *find_next(const char *name) { return find(RTLD_NEXT, name); }

// A child that is forked in the middle of `dlopen` gets a damaged loader. So a fork waits for ours,
// for about a second at most.
static int loading;

static void before_fork(void) {
  for (int tries = 0; tries < 10000 && LOAD(loading); tries++) usleep(50);
}

static void in_child(void) { STORE(loading, 0); }

// What `pthread_atfork` calls, without the start files that it needs.
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void), void *owner);

// A copy that the process has already, or else the one that this stub was installed beside.
static void *open_shim(void) {
  void *handle = dlopen("libjitcache.so", RTLD_LAZY | RTLD_NOLOAD);
  Dl_info self;
  if (handle || !dladdr(open_shim, &self)) return handle;
  const char *folder = NULL;
  for (const char *at = self.dli_fname; (at = strstr(at, "/" FOLDER "/")); at++) folder = at;
  if (!folder) return NULL;
  size_t length = folder - self.dli_fname;
  char path[length + sizeof "/libjitcache.so"];
  strcpy(mempcpy(path, self.dli_fname, length), "/libjitcache.so");
  return dlopen(path, RTLD_LAZY);
}

// NULL for good if the shim is gone, or is of another version.
static const struct shim *shim(void) {
  static const struct shim none, *known;
  if (!LOAD(known)) {
    int before = errno, cancel;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
    __atomic_add_fetch(&loading, 1, __ATOMIC_SEQ_CST);
    // This waits for a fork that is under way.
    __register_atfork(before_fork, NULL, in_child, NULL);
    void *handle = open_shim();
    const struct shim *(*attach)(const char *, void *(*)(const char *)) =
        handle ? find(handle, "jitcache_private_attach") : NULL;
    const struct shim *found = attach ? attach(VERSION, find_next) : NULL, *unset = NULL;
    dlerror();
    __atomic_sub_fetch(&loading, 1, __ATOMIC_SEQ_CST);
    pthread_setcancelstate(cancel, NULL);
    errno = before;
    __atomic_compare_exchange_n(&known, &unset, found ? found : &none, 0, __ATOMIC_ACQ_REL,
                                __ATOMIC_ACQUIRE);
  }
  return known == &none ? NULL : known;
}

void start_command(const char *program, int count, char **arguments) {
  const struct shim *ours = shim();
  int before = errno;
  if (ours) ours->start_command(program, count, arguments);
  errno = before;
}

static const char *name_of(size_t index) {
  const char *name = names;
  while (index--) name += strlen(name) + 1;
  return name;
}

// `name` as the loaded library at `path`, or one that it needs, defines it.
static void *find_from(const char *path, const char *name) {
  void *handle = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!handle) return dlerror(), NULL;
  void *found = find(handle, name);
  dlclose(handle);
  Dl_info owner, self;
  int is_ours = dladdr(found, &owner) && dladdr(find_from, &self) && owner.dli_fbase == self.dli_fbase;
  return is_ours ? NULL : found;
}

static intptr_t fail(void) { return -1; }

// Without the shim: the function that the call would have reached without us.
static void *real(const char *name, void *caller) {
  Dl_info from;
  void *found = find_next(name);
  if (!found && dladdr(caller, &from)) found = find_from(from.dli_fname, name);
  // A tail call hides the library that made it.
  for (struct link_map *each = _r_debug.r_map; each && !found; each = each->l_next)
    found = find_from(each->l_name, name);
  return found;
}

void *route_hook(size_t index, struct call *call) {
  static const void *hooks[HOOK_COUNT];
  const struct shim *ours = shim();
  if (ours && !LOAD(hooks[index])) STORE(hooks[index], ours->hook_named(name_of(index)));
  if (LOAD(hooks[index])) return ours->route_hook(hooks[index], call);
  void *found = real(name_of(index), call->caller);
  return found ? found : (void *)fail;
}

void *route_dlsym(size_t unused, struct call *call) {
  (void)unused;
  static dlsym_fn *next;
  void *handle = (void *)call->arguments[0];
  const char *name = (const char *)call->arguments[1];
  if (name && hook_named(name) >= 0) {
    const struct shim *ours = shim();
    void *answer = ours ? ours->route_dlsym(&next, call) : NULL;
    if (answer) return answer;
    // A probe must not find our export. Asking libc fails, and leaves the usual error.
    int is_default = !ours && handle != RTLD_NEXT && find(handle, name) == find(RTLD_DEFAULT, name);
    if (is_default && !real(name, call->caller))
      call->arguments[0] = (uintptr_t)dlopen("libc.so.6", RTLD_LAZY);
  }
  if (!LOAD(next)) {
    dlsym_fn *below = dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    STORE(next, below(RTLD_NEXT, "dlsym"));
  }
  return next;
}
