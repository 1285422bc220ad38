// What the CUDA workloads share. Built with BY_DLSYM, they open their libraries themselves.
#pragma once

#include <ctype.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef BY_DLSYM
static void *library;
#define API(name) ((__typeof__(&name))dlsym(library, #name))
#define USE(path) (library = dlopen(path, RTLD_NOW)) || (puts(dlerror()), exit(1), 0)
#else
#define API(name) name
#define USE(path) (path)
#endif

// Prints bytes so that text stays readable and nothing is lost.
static inline void show(const char *bytes, size_t size) {
  for (size_t i = 0; i < size; i++) {
    unsigned char byte = bytes[i];
    printf((isprint(byte) && byte != '\\') || byte == '\n' ? "%c" : "\\%02x", byte);
  }
  putchar('\n');
}

// A NUL follows the content.
static inline char *read_file(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file) perror(path), exit(1);
  fseek(file, 0, SEEK_END);
  *size = ftell(file);
  rewind(file);
  char *content = calloc(1, *size + 1);
  if (fread(content, 1, *size, file) != *size) exit(1);
  fclose(file);
  return content;
}

// Prints what a pair of getters gives, and what they leave of the bytes that follow. With
// SAVE_PREFIX set, the output is also written to a file.
#define DUMP(handle, prefix, what)                                                  \
  do {                                                                              \
    size_t size = 0;                                                                \
    int status = API(prefix##what##Size)(handle, &size);                            \
    printf(#what ": %d, %zu bytes", status, size);                                  \
    char *bytes = memset(malloc(size + 2), '?', size + 2);                          \
    printf(", %d\n", status ? status : (int)API(prefix##what)(handle, bytes));      \
    show(bytes, size + 2);                                                          \
    save(#what, bytes, size);                                                       \
    free(bytes);                                                                    \
  } while (0)

static inline void save(const char *suffix, const char *bytes, size_t size) {
  char path[4096];
  if (!getenv("SAVE_PREFIX")) return;
  snprintf(path, sizeof path, "%s.%s", getenv("SAVE_PREFIX"), suffix);
  FILE *file = fopen(path, "wb");
  fwrite(bytes, 1, size, file);
  fclose(file);
}
