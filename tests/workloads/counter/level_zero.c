// A Level Zero driver that counts what Intel's GPU driver is asked to compile. It is linked to that
// driver, so the loader finds every other table there.
//
// COUNTER_REJECT=create refuses every native binary. COUNTER_SWAP_NATIVE and COUNTER_SWAP_IL name a
// file that the driver gets in place of each input of that kind.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <level_zero/ze_ddi.h>
#include <string.h>

#include "events.h"

static ze_module_dditable_t real;
static ze_module_build_log_dditable_t logs;
static ze_pfnInit_t real_init;

static void *driver(const char *name) {
  return dlsym(dlopen("libze_intel_gpu.so.1", RTLD_LAZY | RTLD_NOLOAD), name);
}

static ze_module_desc_t swapped(ze_module_desc_t description, const char *variable) {
  static uint8_t other[1 << 16];
  FILE *file = variable_of(variable) ? fopen(variable_of(variable), "rb") : NULL;
  if (!file) return description;
  description.pNext = NULL;
  description.pInputModule = other;
  description.inputSize = fread(other, 1, sizeof other, file);
  fclose(file);
  return description;
}

// The driver says so in the log when it compiles the SPIR-V inside a native binary.
static ze_result_t from_native(ze_context_handle_t context, ze_device_handle_t device,
                               const ze_module_desc_t *description, ze_module_handle_t *module,
                               ze_module_build_log_handle_t *wanted) {
  ze_module_desc_t given = swapped(*description, "COUNTER_SWAP_NATIVE");
  ze_module_build_log_handle_t log = NULL;
  ze_result_t result = real.pfnCreate(context, device, &given, module, &log);
  size_t size = 0;
  logs.pfnGetString(log, &size, NULL);
  char text[size];
  logs.pfnGetString(log, &size, text);
  count(strstr(text, "recompiled from IR") ? "build" : "load", description->pBuildFlags);
  if (wanted) *wanted = log;
  else logs.pfnDestroy(log);
  return result;
}

static ze_result_t create(ze_context_handle_t context, ze_device_handle_t device,
                          const ze_module_desc_t *description, ze_module_handle_t *module,
                          ze_module_build_log_handle_t *log) {
  if (description->format == ZE_MODULE_FORMAT_NATIVE) {
    if (!variable_of("COUNTER_REJECT")) return from_native(context, device, description, module, log);
    count("reject", "create");
    return ZE_RESULT_ERROR_INVALID_NATIVE_BINARY;
  }
  begin_work(description->pNext ? "link" : "build", description->pBuildFlags);
  ze_module_desc_t given = swapped(*description, "COUNTER_SWAP_IL");
  ze_result_t result = real.pfnCreate(context, device, &given, module, log);
  end_work();
  return result;
}

static ze_result_t init(ze_init_flags_t flags) {
  count("init", (char[]){'0' + flags, 0});
  return real_init(flags);
}

ze_result_t zeGetModuleProcAddrTable(ze_api_version_t version, ze_module_dditable_t *table) {
  ((ze_pfnGetModuleBuildLogProcAddrTable_t)driver("zeGetModuleBuildLogProcAddrTable"))(version, &logs);
  ze_result_t result = ((ze_pfnGetModuleProcAddrTable_t)driver(__func__))(version, table);
  real.pfnCreate = table->pfnCreate;
  table->pfnCreate = create;
  return result;
}

ze_result_t zeGetGlobalProcAddrTable(ze_api_version_t version, ze_global_dditable_t *table) {
  ze_result_t result = ((ze_pfnGetGlobalProcAddrTable_t)driver(__func__))(version, table);
  real_init = table->pfnInit;
  table->pfnInit = init;
  return result;
}

// Capture mode has no device memory to make resident, and DPC++'s second adapter insists on it.
static ze_result_t make_resident(ze_context_handle_t context, ze_device_handle_t device,
                                 void *memory, size_t size) {
  (void)context, (void)device, (void)memory, (void)size;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetContextProcAddrTable(ze_api_version_t version, ze_context_dditable_t *table) {
  ze_result_t result = ((ze_pfnGetContextProcAddrTable_t)driver(__func__))(version, table);
  table->pfnMakeMemoryResident = make_resident;
  return result;
}
