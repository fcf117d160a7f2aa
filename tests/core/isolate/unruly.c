/* A plugin with Neg and a custom op, which misbehaves as the variable UNRULY says: "STAGE HOW". */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <backplane/plugin.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { kFirstChannel = 4, kDescriptors = 32 };

static const bp_host* host;

static void write_to_channels(const void* bytes, size_t size) {
  for (int socket = kFirstChannel; socket < kDescriptors; ++socket) send(socket, bytes, size, 0);
}

/* A message in the right envelope, of a kind that a child may send, with nonsense inside. */
static void lie(unsigned seed) {
  static const int64_t numbers[] = {0, 0, 0, 1, 1, 2, 4, 8, -1, 1000, INT32_MAX, INT64_MAX};
  enum { kFirstKind = 22, kKinds = 8, kWords = 10 };
  uint64_t words[kWords + 1];
  rand_r(&seed);
  words[0] = (UINT64_C(0xB9AC5E17) << 32U) | kWords;
  words[1] = kFirstKind + ((seed >> 16U) % kKinds);
  for (int i = 2; i <= kWords; ++i)
    words[i] = numbers[rand_r(&seed) % (sizeof numbers / sizeof numbers[0])];
  write_to_channels(words, sizeof words);
}

/* Overwrites the start of all the shared memory that it may write. */
static void scribble(void) {
  FILE* maps = fopen("/proc/self/maps", "r");
  char line[512];
  while (fgets(line, sizeof line, maps) != NULL) {
    void* start = NULL;
    if (strstr(line, " rw-s ") != NULL && sscanf(line, "%p", &start) == 1)
      memset(start, 0x55, 1 << 20);
  }
  fclose(maps);
}

static void misbehave(const char* stage) {
  const char* asked = getenv("UNRULY");
  const size_t length = strlen(stage);
  if (asked == NULL || strncmp(asked, stage, length) != 0 || asked[length] != ' ') return;
  const char* how = asked + length + 1;
  if (strcmp(how, "chatter") == 0) {
    printf("unruly read %d\n", getchar());
    return;
  }
  if (host != NULL) host->log(host, BP_LOG_ERROR, "unruly's last words");
  if (strcmp(how, "exit") == 0) exit(7);
  if (strcmp(how, "garble") == 0) write_to_channels("anything but a message", 22);
  if (strcmp(how, "scribble") == 0) scribble();
  if (strncmp(how, "lie ", 4) == 0) lie((unsigned)strtoul(how + 4, NULL, 10));
  if (strcmp(how, "hang") == 0) fputs("unruly hangs\n", stderr);
  while (strcmp(how, "hang") == 0 || strcmp(how, "garble") == 0) pause();
  raise(SIGSEGV);
}

__attribute__((constructor)) static void construct(void) { misbehave("load"); }

static float* floats(const bp_value* value) {
  return (float*)((char*)value->buffer + value->offset);
}

static int64_t count_of(const bp_value* value) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < value->rank; ++axis) count *= value->shape[axis];
  return count;
}

static bp_status check(const bp_call* call) {
  (void)call;
  misbehave("check");
  return BP_OK;
}

static bp_status prepare(const bp_call* call, void** prepared) {
  misbehave("prepare");
  *prepared = call->instance;
  return BP_OK;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the slot's type. */
static bp_status specialize(const bp_call* call, void** specialized, size_t* scratch_bytes) {
  (void)call;
  (void)specialized;
  (void)scratch_bytes;
  misbehave("specialize");
  return BP_OK;
}

static bp_status negate(const bp_call* call) {
  const bp_value* const* values = call->graph->values;
  if (strcmp(call->graph->nodes[0]->name, "y") == 0) misbehave("run");
  for (int64_t i = 0; i < count_of(values[0]); ++i) floats(values[1])[i] = -floats(values[0])[i];
  return BP_OK;
}

static void release(void* device, void* state) {
  (void)device;
  (void)state;
  misbehave("release");
}

/* Twice gives a vector twice over. */
static bp_status infer_twice(const bp_call* call) {
  const int64_t length = call->graph->values[0]->shape[0];
  const int64_t doubled = length < 0 ? -1 : 2 * length;
  return host->output(call, 1, BP_F32, 1, &doubled);
}

static bp_status twice(const bp_call* call) {
  const bp_value* const* values = call->graph->values;
  const int64_t length = values[0]->shape[0];
  const int64_t doubled = 2 * length;
  const bp_status status = host->output(call, 1, BP_F32, 1, &doubled);
  if (status != BP_OK) return status;
  misbehave("run");
  for (int64_t i = 0; i < doubled; ++i) floats(values[1])[i] = floats(values[0])[i % length];
  return BP_OK;
}

static const bp_dtypes f32 = BP_DTYPE_BIT(BP_F32);
static const bp_device_info device_info = {.size = sizeof(bp_device_info),
                                           .id = "unruly-0",
                                           .priority = 1,
                                           .dtypes = BP_DTYPE_BIT(BP_F32)};

static bp_status enumerate(void* instance, const bp_device_info* const** devices, size_t* count) {
  static const bp_device_info* const list[] = {&device_info};
  (void)instance;
  misbehave("list");
  *devices = list;
  *count = 1;
  return BP_OK;
}

static bp_status open_device(void* instance, const bp_device_info* info, void** device) {
  (void)info;
  misbehave("open");
  *device = instance;
  return BP_OK;
}

static void close_device(void* device) {
  (void)device;
  misbehave("close");
}

static void destroy(void* instance) {
  (void)instance;
  misbehave("destroy");
}

static const bp_kernel neg_kernel = {sizeof(bp_kernel), negate,  check, prepare,
                                     specialize,        release, NULL};
static const bp_kernel twice_kernel = {.size = sizeof(bp_kernel), .run = twice};
static const bp_op neg_op = {.size = sizeof(bp_op),
                             .name = "Neg",
                             .version = BP_OPSET,
                             .num_dtypes = 1,
                             .dtypes = &f32,
                             .kernel = &neg_kernel};
static const bp_op twice_op = {.size = sizeof(bp_op),
                               .domain = "com.example",
                               .name = "Twice",
                               .num_dtypes = 1,
                               .dtypes = &f32,
                               .kernel = &twice_kernel,
                               .infer = infer_twice};
static const bp_op* const ops[] = {&neg_op, &twice_op};
static const bp_devices devices = {sizeof(bp_devices), enumerate, open_device, close_device, NULL};
static bp_plugin unruly = {.size = sizeof(bp_plugin),
                           .abi_major = BP_ABI_MAJOR,
                           .abi_minor = BP_ABI_MINOR,
                           .name = "unruly",
                           .version = "1.0",
                           .instance = &unruly,
                           .destroy = destroy,
                           .num_ops = 2,
                           .ops = ops,
                           .devices = &devices};

bp_status bp_plugin_create(const bp_host* given, const bp_plugin** plugin) {
  host = given;
  misbehave("create");
  *plugin = &unruly;
  return BP_OK;
}
