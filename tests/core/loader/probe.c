/* A plugin for tests of the core. It logs each call that it gets, and the option probe.fault breaks
 * one thing in it. probe.devices sets how many devices it has, each with its own memory. */
#include <backplane/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxDevices = 8, kCapacity = 1 << 20, kHeader = 256, kDLPackType = 12 };

typedef struct Probe Probe;

typedef struct {
  Probe* probe;
  bp_device_info info;
  char id[24];
  size_t used;
} Device;

/* Starts each buffer. The core's handle points here, so a plain read finds no elements. */
typedef struct {
  Device* device;
  size_t bytes;
} Header;

struct Probe {
  const bp_host* host;
  bp_plugin plugin;
  char newer_fields[64];
  bp_kernel kernel;
  bp_dtypes dtypes;
  bp_op op;
  const bp_op* ops[1];
  bp_devices devices;
  bp_memory memory;
  bp_queues queues;
  bp_ranges ranges;
  Device device[kMaxDevices];
  const bp_device_info* infos[kMaxDevices];
};

static const char* option(const Probe* probe, const char* key, const char* absent) {
  const char* value = probe->host->option(probe->host, key);
  return value == NULL ? absent : value;
}

static int has_fault(const Probe* probe, const char* fault) {
  return strcmp(option(probe, "probe.fault", ""), fault) == 0;
}

static void note(const Probe* probe, const char* call, const char* subject) {
  char line[64];
  snprintf(line, sizeof line, "probe: %s %s", call, subject);
  probe->host->log(probe->host, BP_LOG_INFO, line);
}

static bp_status fail(const Probe* probe, bp_status status, const char* message) {
  return probe->host->fail(probe->host, status, message);
}

static bp_status run(const bp_call* call) { return fail(call->instance, BP_FAILED, "never runs"); }

static bp_status enumerate(void* instance, const bp_device_info* const** devices, size_t* count) {
  Probe* probe = instance;
  note(probe, "enumerate", "all");
  if (has_fault(probe, "no driver")) return fail(probe, BP_UNAVAILABLE, "install the driver");
  *count = strtoul(option(probe, "probe.devices", "1"), NULL, 10);
  if (*count == 0) return fail(probe, BP_UNSUPPORTED, "nothing is plugged in");
  if (*count > kMaxDevices) return fail(probe, BP_INVALID, "too many devices");
  for (int i = 0; i < kMaxDevices; ++i) {
    Device* device = &probe->device[i];
    snprintf(device->id, sizeof device->id, "probe-%d", i);
    device->probe = probe;
    device->info = (bp_device_info){.size = sizeof device->info,
                                    .id = has_fault(probe, "null id") ? NULL : device->id,
                                    .priority = 1,
                                    .dtypes = BP_DTYPE_BIT(BP_F32) | BP_DTYPE_BIT(BP_I64),
                                    .memory_total = (uint64_t)kCapacity * (i + 1),
                                    .dlpack_type = kDLPackType,
                                    .ordinal = i};
    probe->infos[i] = &device->info;
  }
  *devices = probe->infos;
  return BP_OK;
}

static bp_status open_device(void* instance, const bp_device_info* info, void** device) {
  Probe* probe = instance;
  note(probe, "open", info->id);
  if (has_fault(probe, "busy") && info->ordinal == 0) return fail(probe, BP_FAILED, "it is busy");
  *device = &probe->device[info->ordinal];
  return BP_OK;
}

static void close_device(void* handle) {
  const Device* device = handle;
  note(device->probe, device->used == 0 ? "close" : "leak", device->id);
}

static bp_status available(void* handle, uint64_t* bytes) {
  const Device* device = handle;
  *bytes = device->info.memory_total - device->used;
  return BP_OK;
}

static bp_status alloc(void* handle, size_t bytes, void** buffer) {
  Device* device = handle;
  note(device->probe, "alloc", device->id);
  Header* header =
      bytes > device->info.memory_total - device->used ? NULL : malloc(kHeader + bytes);
  if (header == NULL) return fail(device->probe, BP_OUT_OF_MEMORY, "it is full");
  *header = (Header){device, bytes};
  device->used += bytes;
  *buffer = header;
  return BP_OK;
}

static void free_buffer(void* handle, void* buffer) {
  ((Device*)handle)->used -= ((Header*)buffer)->bytes;
  free(buffer);
}

static bp_status adopt(void* handle, void* buffer, size_t bytes) {
  const Device* device = handle;
  const Header* header = buffer;
  if (header->device == device && bytes <= header->bytes) return BP_OK;
  return fail(device->probe, BP_INVALID, "it is not this device's");
}

static char* locate(const bp_address* address) {
  return (char*)address->buffer + (address->device == NULL ? 0 : kHeader) + address->offset;
}

static bp_status copy(void* device, void* queue, const bp_address* to, const bp_address* from,
                      size_t bytes) {
  (void)queue;
  if (to->device != NULL && adopt(device, to->buffer, bytes) != BP_OK) return BP_INVALID;
  memmove(locate(to), locate(from), bytes);
  return BP_OK;
}

static bp_status alloc_pinned(void* handle, size_t bytes, void** pointer) {
  const Device* device = handle;
  note(device->probe, "pin", device->id);
  *pointer = malloc(bytes);
  return *pointer == NULL ? fail(device->probe, BP_OUT_OF_MEMORY, "the host is full") : BP_OK;
}

static void free_pinned(void* device, void* pointer) {
  (void)device;
  free(pointer);
}

static const void* extension(void* instance, const char* name) {
  Probe* probe = instance;
  const int offered = has_fault(probe, "null push") && strcmp(name, BP_EXTENSION_RANGES) == 0;
  return offered ? &probe->ranges : NULL;
}

static void destroy(void* instance) {
  note(instance, "destroy", "instance");
  free(instance);
}

static void apply_fault(Probe* p) {
  if (has_fault(p, "null name")) p->plugin.name = NULL;
  if (has_fault(p, "bad name")) p->plugin.name = "Pro be";
  if (has_fault(p, "null ops")) p->plugin.ops = NULL;
  if (has_fault(p, "null row")) p->ops[0] = NULL;
  if (has_fault(p, "unsized row")) p->op.size = 0;
  if (has_fault(p, "null dtypes")) p->op.dtypes = NULL;
  if (has_fault(p, "null kernel")) p->op.kernel = NULL;
  if (has_fault(p, "null run")) p->kernel.run = NULL;
  if (has_fault(p, "null open")) p->devices.open = NULL;
  if (has_fault(p, "null copy")) p->memory.copy = NULL;
  if (has_fault(p, "null free_pinned")) p->memory.free_pinned = NULL;
  if (has_fault(p, "empty queues")) p->plugin.queues = &p->queues;
  if (has_fault(p, "custom op")) p->op.domain = "com.example";
  if (has_fault(p, "newer")) {
    p->plugin.abi_minor += 7;
    p->plugin.size += sizeof p->newer_fields;
    memset(p->newer_fields, 0xFF, sizeof p->newer_fields);
  }
  if (has_fault(p, "older")) {
    /* What lies past these sizes must not be read. */
    p->plugin.size = offsetof(bp_plugin, group);
    p->kernel.size = offsetof(bp_kernel, check);
    p->kernel.check = run;
  }
}

bp_status bp_plugin_create(const bp_host* host, const bp_plugin** plugin) {
  static const char* const keys[] = {"fault", "devices"};
  static const bp_plugin from_the_future = {.size = 16, .abi_major = 2, .abi_minor = 3};
  const Probe asking = {.host = host};
  if (has_fault(&asking, "refuses")) return fail(&asking, BP_FAILED, "no licence");
  if (has_fault(&asking, "bad value")) return fail(&asking, BP_INVALID, "no such fault");
  if (has_fault(&asking, "null plugin")) return BP_OK;
  *plugin = &from_the_future;
  if (has_fault(&asking, "abi 2")) return BP_OK;

  Probe* p = calloc(1, sizeof *p);
  if (p == NULL) return fail(&asking, BP_OUT_OF_MEMORY, "the host is full");
  p->host = host;
  p->kernel = (bp_kernel){.size = sizeof p->kernel, .run = run};
  p->dtypes = BP_DTYPE_BIT(BP_F32);
  p->op = (bp_op){.size = sizeof p->op,
                  .name = "Sign",
                  .version = BP_OPSET,
                  .num_dtypes = 1,
                  .dtypes = &p->dtypes,
                  .kernel = &p->kernel};
  p->ops[0] = &p->op;
  p->devices = (bp_devices){sizeof p->devices, enumerate, open_device, close_device, NULL};
  p->memory = (bp_memory){sizeof p->memory, alloc,        free_buffer, copy,
                          available,        alloc_pinned, free_pinned, adopt};
  p->queues.size = sizeof p->queues;
  p->ranges.size = sizeof p->ranges;
  p->plugin = (bp_plugin){.size = sizeof p->plugin,
                          .abi_major = BP_ABI_MAJOR,
                          .abi_minor = BP_ABI_MINOR,
                          .name = "probe",
                          .version = "1.0",
                          .instance = p,
                          .destroy = destroy,
                          .num_ops = 1,
                          .ops = p->ops,
                          .num_options = 2,
                          .options = keys,
                          .devices = &p->devices,
                          .memory = &p->memory,
                          .extension = extension};
  apply_fault(p);
  *plugin = &p->plugin;
  return BP_OK;
}
