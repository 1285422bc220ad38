// Links with nvJitLink, and prints every status, log and output.
//
//   nvjitlink [-L LIBRARY]... [-o OPTION]... [-p] {data|file}:TYPE:PATH...
//
// -p asks for PTX instead of a cubin.
#include <unistd.h>
#include <nvJitLink.h>

#include "host.h"

static void dump_logs(nvJitLinkHandle link) {
  DUMP(link, nvJitLinkGet, ErrorLog);
  DUMP(link, nvJitLinkGet, InfoLog);
}

static int add(nvJitLinkHandle link, const char *input) {
  const char *path = strrchr(input, ':') + 1;
  nvJitLinkInputType type = atoi(strchr(input, ':') + 1);
  if (!strncmp(input, "file", 4)) return API(nvJitLinkAddFile)(link, type, path);
  size_t size;
  char *data = read_file(path, &size);
  int status = API(nvJitLinkAddData)(link, type, data, size, "in memory");
  memset(data, 0, size);
  free(data);
  return status;
}

int main(int argc, char **argv) {
  const char *libraries[8] = {0}, *options[16];
  int library_count = 0, option_count = 0, wants_ptx = 0;
  for (int flag; (flag = getopt(argc, argv, "L:o:p")) != -1;) {
    if (flag == 'L') libraries[library_count++] = optarg;
    if (flag == 'o') options[option_count++] = optarg;
    if (flag == 'p') wants_ptx = 1;
  }
  for (int i = 0; i < (library_count ? library_count : 1); i++) {
    (void)(USE(libraries[i]));
    nvJitLinkHandle link;
    if (API(nvJitLinkCreate)(&link, option_count, options)) return 1;
    for (int input = optind; input < argc; input++) {
      printf("added: %d\n", add(link, argv[input]));
      dump_logs(link);
    }
    printf("completed: %d\n", API(nvJitLinkComplete)(link));
    if (wants_ptx) DUMP(link, nvJitLinkGet, LinkedPtx);
    else DUMP(link, nvJitLinkGet, LinkedCubin);
    dump_logs(link);
    printf("destroyed: %d\n", API(nvJitLinkDestroy)(&link));
  }
}
