/* minimal_app digits.onnx: classifies one 8x8 picture with the digits sample's model. */
#include <backplane/backplane.h>
#include <stdio.h>

static const char picture[] =
    "..####.."
    "..#..#.."
    ".....#.."
    "...####."
    "..####.."
    "....#..."
    "...#...."
    "...#....";

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s digits.onnx\n", argv[0]);
    return 2;
  }
  const int64_t shape[] = {1, 1, 8, 8};
  float pixels[64];
  for (int i = 0; i < 64; ++i) pixels[i] = picture[i] == '#' ? 16.0F : 0.0F;

  bp_runtime* runtime = NULL;
  bp_model* model = NULL;
  bp_program* program = NULL;
  bp_tensor* input = NULL;
  bp_tensor* output = NULL;
  void* scores = NULL;
  bp_run run = {.size = sizeof run, .num_inputs = 1, .num_outputs = 1, .outputs = &output};
  run.inputs = (const bp_tensor* const*)&input;

  /* BP_OK is 0, so the first failure ends the chain. */
  const int failed = bp_runtime_create(NULL, 0, NULL, NULL, &runtime) ||
                     bp_model_load(argv[1], NULL, 0, &model) ||
                     bp_program_create(runtime, model, NULL, 0, &program) ||
                     bp_tensor_wrap(NULL, NULL, BP_F32, shape, 4, pixels, NULL, NULL, &input) ||
                     bp_program_run(program, &run) || bp_tensor_data(output, &scores);
  if (failed) {
    fprintf(stderr, "error: %s\n", bp_last_error());
  } else {
    const float* score = scores;
    size_t best = 0;
    for (size_t i = 1; i < bp_tensor_bytes(output) / sizeof *score; ++i) {
      if (score[i] > score[best]) best = i;
    }
    printf("The picture shows a %zu.\n", best);
  }

  bp_tensor_release(output);
  bp_tensor_release(input);
  bp_program_release(program);
  bp_model_release(model);
  bp_runtime_release(runtime);
  return failed;
}
