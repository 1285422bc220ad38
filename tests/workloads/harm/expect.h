#pragma once

#include <stdio.h>
#include <unistd.h>

// It ends the process at once, whatever its other threads are doing.
#define EXPECT(condition) \
  ((condition) ? (void)0 : (dprintf(2, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(1)))

// After this many seconds a process counts as hung.
enum { HANG = 60 };
