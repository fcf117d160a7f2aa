// `backplane bench`
#include <algorithm>
#include <backplane/profile.hpp>
#include <chrono>
#include <optional>

#include "commands.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "progress.hpp"
#include "settings.hpp"

namespace backplane::cli {
namespace {

constexpr int kMostProfiledRuns = 200;

template <class Work>
double milliseconds(const Work& work) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Interpolates between the two nearest of the sorted times.
double quantile(const std::vector<double>& sorted, double share) {
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return sorted[below] +
         ((position - static_cast<double>(below)) * (sorted[above] - sorted[below]));
}

/// Traced runs, which take turns with the timed ones so that both meet the same machine.
class Tracer {
 public:
  Tracer(const Program& program, const Inputs& inputs) : context_(program), inputs_(inputs) {
    options_.flags = BP_RUN_TRACE;
  }

  /// On the same context as a traced one, so that both find the same memory in the caches.
  void run_untraced() { context_.run(inputs_); }
  void run() { context_.run(inputs_, options_); }
  void record() {
    const double time = milliseconds([&] { run(); });
    runs_.emplace_back(time, Profile(context_));
  }
  std::string trace() const { return context_.trace(); }

  /// Of the runs around the median, which the machine has disturbed least.
  Profile typical() {
    std::ranges::sort(runs_, {}, &decltype(runs_)::value_type::first);
    const size_t outliers = runs_.size() * 3 / 8;
    Profile sum = runs_[outliers].second;
    for (size_t i = outliers + 1; i < runs_.size() - outliers; ++i) sum.add(runs_[i].second);
    return sum;
  }

 private:
  Context context_;
  const Inputs& inputs_;
  RunOptions options_;
  std::vector<std::pair<double, Profile>> runs_;
};

/// One JSON document with the fields of both.
std::string joined(const std::string& first, const std::string& second) {
  return first.substr(0, first.rfind("\n}")) + "," + second.substr(second.find('{') + 1);
}

struct Figure {
  const char* key;
  const char* label;
  double milliseconds;
};

std::string as_json(const std::vector<Figure>& figures, int runs) {
  Json::Fields fields;
  for (const Figure& figure : figures) fields.emplace_back(figure.key, figure.milliseconds);
  fields.emplace_back("runs", runs);
  return Json::document(fields);
}

std::string as_table(const std::vector<Figure>& figures, int runs) {
  Rows rows;
  for (const Figure& figure : figures) {
    rows.push_back({figure.label, number_text(figure.milliseconds, 4) + " ms"});
  }
  rows.push_back({"timed runs", std::to_string(runs)});
  return table(rows);
}

}  // namespace

Status bench(const Arguments& arguments) {
  const Settings settings(arguments);
  std::optional<Runtime> runtime;  // Releasing it would end the log.
  Program program;
  Progress progress("loading and preparing the model");
  const double load = milliseconds([&] {
    runtime.emplace(settings.runtime);
    program = runtime->compile(Model::load(arguments.subject, settings.model), "", settings.plan);
  });
  const Inputs inputs = load_or_generate_inputs(program, arguments);
  std::optional<Tracer> tracer;
  if (arguments.profile || !arguments.trace.empty()) tracer.emplace(program, inputs);
  const auto timed_run = [&] {
    return milliseconds([&] { tracer ? tracer->run_untraced() : void(program.run(inputs)); });
  };

  progress.set("warming up");
  const double first_run = timed_run();
  if (tracer) tracer->run();
  for (int i = 0; i < arguments.warmup; ++i) timed_run();
  std::vector<double> times(arguments.runs);
  const int stride = 1 + ((arguments.runs - 1) / kMostProfiledRuns);
  for (int i = 0; i < arguments.runs; ++i) {
    progress.set(concat("run ", i + 1, " of ", arguments.runs));
    times[i] = timed_run();
    if (arguments.profile && i % stride == 0) tracer->record();
  }
  if (!arguments.trace.empty()) {
    tracer->run();
    write_file(arguments.trace, tracer->trace());
  }
  progress.end();
  std::sort(times.begin(), times.end());

  const std::vector<Figure> figures = {{"median_ms", "median", quantile(times, 0.5)},
                                       {"min_ms", "fastest", times.front()},
                                       {"p90_ms", "90th percentile", quantile(times, 0.9)},
                                       {"load_ms", "load", load},
                                       {"first_run_ms", "first run", first_run}};
  const Format format = arguments.json    ? Format::json
                        : arguments.nodes ? Format::nodes
                                          : Format::summary;
  const std::string profile =
      arguments.profile ? tracer->typical().report(format, quantile(times, 0.5)) : "";
  if (arguments.json) {
    const std::string timings = as_json(figures, arguments.runs);
    print(arguments.profile ? joined(timings, profile) : timings);
  } else {
    print(concat(as_table(figures, arguments.runs), "\n", profile, arguments.profile ? "\n" : "",
                 program.plan().report()));
  }
  return kSuccess;
}

}  // namespace backplane::cli
