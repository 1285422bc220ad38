// Preloaded, it makes statfs report NFS for every path under $NETWORK_FOLDER.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>

int statfs(const char *path, struct statfs *info) {
  int (*real)(const char *, struct statfs *) = dlsym(RTLD_NEXT, "statfs");
  const char *folder = getenv("NETWORK_FOLDER");
  int result = real(path, info);
  if (result == 0 && folder && strncmp(path, folder, strlen(folder)) == 0)
    info->f_type = NFS_SUPER_MAGIC;
  return result;
}
