// `backplane bench`
#include <algorithm>
#include <chrono>
#include <optional>

#include "commands.hpp"
#include "inputs.hpp"
#include "output.hpp"
#include "settings.hpp"

namespace backplane::cli {
namespace {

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
  const double load = milliseconds([&] {
    runtime.emplace(settings.runtime);
    program = runtime->compile(Model::load(arguments.subject, settings.model), "", settings.plan);
  });
  const Inputs inputs = load_or_generate_inputs(program, arguments);
  const auto timed_run = [&] { return milliseconds([&] { program.run(inputs); }); };

  const double first_run = timed_run();
  for (int i = 0; i < arguments.warmup; ++i) timed_run();
  std::vector<double> times(arguments.runs);
  std::generate(times.begin(), times.end(), timed_run);
  std::sort(times.begin(), times.end());

  const std::vector<Figure> figures = {{"median_ms", "median", quantile(times, 0.5)},
                                       {"min_ms", "fastest", times.front()},
                                       {"p90_ms", "90th percentile", quantile(times, 0.9)},
                                       {"load_ms", "load", load},
                                       {"first_run_ms", "first run", first_run}};
  print(arguments.json ? as_json(figures, arguments.runs)
                       : as_table(figures, arguments.runs) + "\n" + program.plan().report());
  return kSuccess;
}

}  // namespace backplane::cli
