// The one vendor function that this calls is among the names that libjitcache.so exports.
#include <jitcache.h>
#include <level_zero/ze_api.h>
#include <stdio.h>

int main(void) { printf("%#x%s\n", zeInit(ZE_INIT_FLAG_GPU_ONLY), jitcache_last_error()); }
