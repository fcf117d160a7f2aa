// Runs a model on one rank's share of a batch. No line of it chooses among the machine's devices:
// under a launcher, device 0 is a different one in each rank.
#include <backplane/backplane.hpp>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace {

/// Open MPI's numbering of the ranks over all machines. Without it, there is one rank.
int64_t launcher_number(const char* variable, int64_t absent) {
  const char* text = std::getenv(variable);
  return text == nullptr ? absent : std::stoll(text);
}

void run_shard(const char* plugin, const char* model, const char* input,
               const std::filesystem::path& folder) {
  const int64_t rank = launcher_number("OMPI_COMM_WORLD_RANK", 0);
  const int64_t ranks = launcher_number("OMPI_COMM_WORLD_SIZE", 1);
  const auto batch = backplane::Tensor::load(input);
  backplane::Shape shape = batch.shape();
  if (shape.empty() || shape[0] < ranks) throw std::runtime_error("each rank needs a row of input");
  const int64_t first = shape[0] * rank / ranks;
  const int64_t end = shape[0] * (rank + 1) / ranks;
  char* rows = static_cast<char*>(batch.data()) + (batch.bytes() / shape[0] * first);
  shape[0] = end - first;

  const backplane::Runtime runtime;
  const backplane::Device device = runtime.device(std::string(plugin) + ":0");
  const backplane::Program program = runtime.compile(model, device.name());
  const auto shard = backplane::Tensor::wrap(rows, batch.dtype(), shape).to(device);
  const auto outputs = program.run({{program.model().inputs().at(0).name, shard}});

  std::filesystem::create_directories(folder);
  const std::string file = folder / ("shard_" + std::to_string(rank) + ".npy");
  outputs.at(0).save(file);
  std::printf("rank %ld of %ld: rows %ld to %ld on %s (%s) -> %s\n", rank, ranks, first, end - 1,
              device.name().c_str(), device.info().id, file.c_str());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 5) {
    std::fputs("usage: ranks PLUGIN MODEL.onnx BATCH.npy OUTPUT_FOLDER\n", stderr);
    return 2;
  }
  try {
    run_shard(argv[1], argv[2], argv[3], argv[4]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
