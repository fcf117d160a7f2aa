// `backplane compile`
#include <backplane/compile.h>

#include <array>

#include "commands.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "progress.hpp"
#include "settings.hpp"

namespace backplane::cli {
namespace {

constexpr size_t kShown = 5;
/// By BP_ENTRY_*.
constexpr std::array kOutcomes{"found", "stored", "failed"};

struct Entry {
  std::string file;
  uint64_t bytes;
  int32_t outcome;
  std::string reason;
};

struct Result {
  std::vector<Json> shapes;       ///< For each run, its inputs.
  std::vector<std::string> free;  ///< The dimensions that kept it from running.
  std::vector<Entry> entries;

  size_t count(int32_t outcome) const {
    return std::ranges::count(entries, outcome, &Entry::outcome);
  }
};

Json shapes_of(const Inputs& inputs) {
  std::vector<Json> shapes;
  for (const auto& [name, tensor] : inputs)
    shapes.push_back(Json::object({{"input", name}, {"shape", tensor.shape()}}));
  return shapes;
}

/// Only a run meets every kernel as later runs will: after refusals, and inside loops.
Result fill(const Program& program, const Arguments& arguments, Progress& progress) {
  Result result;
  result.free = each_known_inputs(program, arguments, [&](const Inputs& inputs) {
    progress.set(concat("compiling for set ", result.shapes.size() + 1, " of shapes"));
    program.run(inputs);
    result.shapes.push_back(shapes_of(inputs));
  });
  const auto add = [](void* user, const bp_cache_entry* entry) {
    static_cast<Result*>(user)->entries.push_back(
        {entry->file, entry->bytes, entry->outcome, entry->reason});
  };
  detail::check(bp_program_cache_entries(program.get(), add, &result));
  return result;
}

std::string as_json(const Result& result) {
  std::vector<Json> entries;
  for (const Entry& entry : result.entries) {
    entries.push_back(Json::object({{"file", entry.file},
                                    {"bytes", entry.bytes},
                                    {"outcome", kOutcomes.at(entry.outcome)},
                                    {"reason", entry.reason}}));
  }
  return Json::document({{"stored", result.count(BP_ENTRY_STORED)},
                         {"found", result.count(BP_ENTRY_FOUND)},
                         {"failed", result.count(BP_ENTRY_FAILED)},
                         {"free", result.free},
                         {"shapes", Json::lines(result.shapes)},
                         {"entries", Json::lines(entries)}});
}

std::string as_table(const Result& result) {
  if (result.entries.empty()) {
    return result.free.empty() ? "No device of this plan has work to keep in a cache." : "";
  }
  Rows rows = {{"ENTRY", "SIZE", "OUTCOME"}};
  for (const Entry& entry : result.entries) {
    rows.push_back({entry.file, bp::byte_size(entry.bytes), kOutcomes.at(entry.outcome)});
  }
  return concat(table(rows), result.count(BP_ENTRY_STORED), " stored and ",
                result.count(BP_ENTRY_FOUND), " found, for ",
                bp::counted(result.shapes.size(), "set"), " of shapes.");
}

}  // namespace

Status compile(const Arguments& arguments) {
  const Settings settings(arguments);
  Progress progress("loading and preparing the model");
  const Runtime runtime(settings.runtime);
  const Model model = Model::load(arguments.subject, settings.model);
  make_folder(arguments.cache);
  const Result result = fill(runtime.compile(model, "", settings.plan), arguments, progress);
  progress.end();
  print(arguments.json ? as_json(result) : as_table(result));

  const auto failure = std::ranges::find(result.entries, BP_ENTRY_FAILED, &Entry::outcome);
  if (failure != result.entries.end()) {
    throw std::runtime_error(concat("could not store ",
                                    bp::counted(result.count(BP_ENTRY_FAILED), "blob"), ": ",
                                    failure->reason));
  }
  if (result.free.empty()) return kSuccess;
  const std::string advice = concat("Still free: ", join(result.free, kShown),
                                    ". Give sizes with --set dim.NAME=N or --shape INPUT=AxB");
  if (result.entries.empty())
    throw std::runtime_error("nothing was stored, because the shapes are not known. " + advice);
  remark("warning: work that depends on the shapes was not stored. " + advice);
  return kSuccess;
}

}  // namespace backplane::cli
