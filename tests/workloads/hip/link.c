// Links files of bitcode with hipRTC, and prints the code. The first is added as a file.
//
//   link [-O LEVEL] [-o OPTION] [-l] FILE...
//
// -l asks for a log.
#include <unistd.h>

#include "../cuda/host.h"

int hiprtcLinkCreate(unsigned, int *, void **, void **);
int hiprtcLinkAddFile(void *, int, const char *, unsigned, int *, void **);
int hiprtcLinkAddData(void *, int, void *, size_t, const char *, unsigned, int *, void **);
int hiprtcLinkComplete(void *, void **, size_t *), hiprtcLinkDestroy(void *);

int main(int argc, char **argv) {
  enum { BITCODE = 100, LOG = 3, LEVEL = 7, FURTHER = 10000, FURTHER_COUNT };
  int kinds[8], count = 0;
  void *values[8], *link, *code;
  char *further, log[100];
#define OPTION(kind, value) (kinds[count] = kind, values[count++] = (void *)(value))
  for (int flag; (flag = getopt(argc, argv, "O:o:l")) != -1;) {
    if (flag == 'O') OPTION(LEVEL, atol(optarg));
    if (flag == 'o') further = optarg, OPTION(FURTHER, &further), OPTION(FURTHER_COUNT, 1L);
    if (flag == 'l') OPTION(LOG, log);
  }
  if (hiprtcLinkCreate(count, kinds, values, &link)) return 1;
  if (hiprtcLinkAddFile(link, BITCODE, argv[optind], 0, NULL, NULL)) return 1;
  size_t size;
  while (++optind < argc) {
    char *content = read_file(argv[optind], &size);
    if (hiprtcLinkAddData(link, BITCODE, content, size, argv[optind], 0, NULL, NULL)) return 1;
  }
  int status = hiprtcLinkComplete(link, &code, &size);
  printf("linked: %d\n", status);
  if (!status) show(code, size);
  return hiprtcLinkDestroy(link);
}
