#include "device/rank.hpp"

#include <array>
#include <cstdlib>

#include "output/text.hpp"

namespace bp {
namespace {

struct Launcher {
  const char* name;
  const char* index;
  const char* count;  ///< Null for Slurm, which has no such variable.
};

constexpr std::array<Launcher, 4> kLaunchers = {{
    {"torchrun", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"Open MPI", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"MPICH", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"Slurm", "SLURM_LOCALID", nullptr},
}};

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

/// Reads this node's entry of a list such as "4(x2),1". Only srun sets the step's list: a batch
/// script also has a rank and the job's list, but is one process.
std::optional<size_t> slurm_tasks_here() {
  size_t node = parse_count(variable("SLURM_NODEID")).value_or(0);
  for (const std::string& entry : split(variable("SLURM_STEP_TASKS_PER_NODE"), ',')) {
    const std::string_view text = entry;
    const size_t mark = text.find("(x");
    std::optional<size_t> nodes = 1;
    if (mark != std::string::npos)
      nodes = parse_count(text.substr(mark + 2, text.size() - mark - 3));
    if (!nodes) break;
    if (node < *nodes) return parse_count(text.substr(0, mark));
    node -= *nodes;
  }
  return std::nullopt;
}

}  // namespace

LocalRank find_local_rank(const Options& options) {
  if (option_choice(options, "per_rank", {"auto", "off"}, 0) != 0) return {};
  for (const Launcher& launcher : kLaunchers) {
    const auto index = parse_count(variable(launcher.index));
    const auto count =
        launcher.count == nullptr ? slurm_tasks_here() : parse_count(variable(launcher.count));
    if (index && count && *count > 1 && *index < *count) return {*index, *count, launcher.name};
  }
  return {};
}

}  // namespace bp
