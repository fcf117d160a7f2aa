/* An application built against version 1. It runs the digits model with the version 1 plugin.
 *
 *     compat_application PLUGIN MODEL */
#include <backplane/backplane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s\nlast error: %s\n", what, bp_last_error());
  exit(1);
}
#define REQUIRE(condition) require(condition, #condition)

/* A vertical stroke. */
static bp_tensor* draw_one(void) {
  const int64_t shape[] = {1, 1, 8, 8};
  bp_tensor* image = NULL;
  void* data = NULL;
  REQUIRE(bp_tensor_create(NULL, NULL, BP_F32, shape, 4, &image) == BP_OK);
  REQUIRE(bp_tensor_data(image, &data) == BP_OK);
  for (int i = 0; i < 64; ++i) ((float*)data)[i] = i % 8 == 3 || i % 8 == 4 ? 16.0F : 0.0F;
  return image;
}

int main(int argc, char** argv) {
  REQUIRE(argc == 3);
  const bp_option options[] = {{"plugin", argv[1]}, {"device", "v1"}};
  bp_runtime* runtime = NULL;
  bp_model* model = NULL;
  bp_program* program = NULL;
  REQUIRE(bp_runtime_create(options, 2, NULL, NULL, &runtime) == BP_OK);
  REQUIRE(bp_model_load(argv[2], NULL, 0, &model) == BP_OK);
  REQUIRE(bp_program_create(runtime, model, NULL, 0, &program) == BP_OK);

  bp_device device = {.size = sizeof device};
  bp_port port = {.size = sizeof port};
  REQUIRE(bp_device_get(runtime, "v1", &device) == BP_OK && strcmp(device.id, "v1-0") == 0);
  REQUIRE(bp_model_input(model, 0, &port) == BP_OK && port.rank == 4 && port.shape[3] == 8);

  bp_tensor* image = draw_one();
  const bp_tensor* input = image;
  bp_tensor* output = NULL;
  void* probabilities = NULL;
  const bp_run run = {sizeof run, 1, &port.name, &input, 1, &output, 0, NULL};
  REQUIRE(bp_program_run(program, &run) == BP_OK);
  REQUIRE(bp_tensor_data(output, &probabilities) == BP_OK && ((float*)probabilities)[1] > 0.5F);

  bp_tensor_release(output);
  bp_tensor_release(image);
  bp_program_release(program);
  bp_model_release(model);
  bp_runtime_release(runtime);
  return 0;
}
