/* The sim plugin, with a switch that makes one call of the core's fail as out of memory. It serves
 * one runtime and one thread at a time. */
#include <backplane/plugin.h>
#include <dlfcn.h>

enum { kMaxOps = 512 };

/* The call of this number fails, counting from 1. It counts down to 0, which fails none. */
BP_PLUGIN_EXPORT size_t flaky_countdown = 0;

static const bp_host* core;
static const bp_plugin* sim;

static bp_status trip(void) {
  if (flaky_countdown == 0) return BP_OK;
  if (--flaky_countdown > 0) return BP_OK;
  return core->fail(core, BP_OUT_OF_MEMORY, "an injected failure");
}

#define UNLESS_TRIPPED(call) (trip() == BP_OK ? (call) : BP_OUT_OF_MEMORY)

/* All of sim's ops have the same kernel. */
static bp_status run(const bp_call* call) { return UNLESS_TRIPPED(sim->ops[0]->kernel->run(call)); }

static bp_status prepare(const bp_call* call, void** prepared) {
  return UNLESS_TRIPPED(sim->ops[0]->kernel->prepare(call, prepared));
}

static bp_status specialize(const bp_call* call, void** specialized, size_t* scratch) {
  return UNLESS_TRIPPED(sim->ops[0]->kernel->specialize(call, specialized, scratch));
}

static bp_status open_device(void* instance, const bp_device_info* info, void** device) {
  return UNLESS_TRIPPED(sim->devices->open(instance, info, device));
}

static bp_status alloc(void* device, size_t bytes, void** buffer) {
  return UNLESS_TRIPPED(sim->memory->alloc(device, bytes, buffer));
}

static bp_status copy(void* device, void* queue, const bp_address* to, const bp_address* from,
                      size_t bytes) {
  return UNLESS_TRIPPED(sim->memory->copy(device, queue, to, from, bytes));
}

static bp_status available(void* device, uint64_t* bytes) {
  return UNLESS_TRIPPED(sim->memory->available(device, bytes));
}

static bp_status create(void* device, void* native, void** queue) {
  return UNLESS_TRIPPED(sim->queues->create(device, native, queue));
}

static bp_status record(void* device, void* queue, void** event) {
  return UNLESS_TRIPPED(sim->queues->record(device, queue, event));
}

/* A wait that reports failed work has still waited for it. */
static bp_status wait_for(void* device, void* queue, void* event) {
  const bp_status status = sim->queues->wait(device, queue, event);
  return UNLESS_TRIPPED(status);
}

bp_status bp_plugin_create(const bp_host* host, const bp_plugin** result) {
  static bp_plugin plugin;
  static bp_devices devices;
  static bp_memory memory;
  static bp_queues queues;
  static bp_kernel kernels[kMaxOps];
  static bp_op ops[kMaxOps];
  static const bp_op* rows[kMaxOps];

  bp_status (*create_sim)(const bp_host*, const bp_plugin**) = NULL;
  void* library = dlopen(SIM, RTLD_NOW);
  if (library == NULL) return host->fail(host, BP_FAILED, dlerror());
  *(void**)&create_sim = dlsym(library, "bp_plugin_create");
  const bp_status status = create_sim(host, &sim);
  if (status != BP_OK) return status;

  core = host;
  plugin = *sim;
  devices = *sim->devices;
  memory = *sim->memory;
  queues = *sim->queues;
  devices.open = open_device;
  memory.alloc = alloc;
  memory.copy = copy;
  memory.available = available;
  queues.create = create;
  queues.record = record;
  queues.wait = wait_for;
  if (plugin.num_ops > kMaxOps) plugin.num_ops = kMaxOps;
  for (size_t i = 0; i < plugin.num_ops; ++i) {
    ops[i] = *sim->ops[i];
    kernels[i] = *ops[i].kernel;
    kernels[i].run = run;
    kernels[i].prepare = prepare;
    kernels[i].specialize = specialize;
    ops[i].kernel = &kernels[i];
    rows[i] = &ops[i];
  }
  plugin.ops = rows;
  plugin.devices = &devices;
  plugin.memory = &memory;
  plugin.queues = &queues;
  *result = &plugin;
  return BP_OK;
}
