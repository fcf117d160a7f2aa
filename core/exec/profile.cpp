#include "exec/profile.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "output/json.hpp"

namespace bp {
namespace {

constexpr int kProfileVersion = 1;

/// All that is neither a kernel nor a transfer: checks, schedules, buffers and control flow.
Work core_work() {
  Work work;
  work.op = "(core)";
  work.device = "host";
  return work;
}

std::string fixed(double number, int decimals) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, number);
  return text.data();
}

/// So many billions a second.
double rate(double count, double ms) { return ms > 0 ? count / ms / 1e6 : 0; }
std::string rate_text(double count, double ms) {
  return count > 0 ? fixed(rate(count, ms), 1) : "-";
}

/// Scalars say little, and a fused kernel may have dozens of operands.
std::string shapes_text(const Work& work) {
  constexpr size_t kShown = 3;
  std::vector<std::string> inputs = work.inputs;
  std::erase_if(inputs, [](const std::string& type) { return type.ends_with("[]"); });
  if (work.outputs.empty()) return "";
  return concat(join(inputs, kShown), inputs.empty() ? "" : " ", "-> ", join(work.outputs, kShown));
}

/// Right-aligns the first columns, which are numbers.
std::string number_table(Rows rows, size_t numbers) {
  for (size_t column = 0; column < numbers; ++column) {
    size_t width = 0;
    for (const auto& row : rows) width = std::max(width, row[column].size());
    for (auto& row : rows) row[column].insert(0, width - row[column].size(), ' ');
  }
  return table(rows);
}

}  // namespace

/// A kernel or an op, over all its calls in a run.
struct Profile::Line {
  const Work* work = nullptr;
  double calls = 0;
  double ms = 0;
  double traced_ms = 0;
  double multiply_adds = 0;
  double bytes = 0;

  void add(const Line& more) {
    work = more.work;
    calls += more.calls;
    ms += more.ms;
    traced_ms += more.traced_ms;
    multiply_adds += more.multiply_adds;
    bytes += more.bytes;
  }
  static Line sum(const std::vector<Line>& lines) {
    Line all;
    for (const Line& line : lines) all.add(line);
    return all;
  }

  std::vector<std::string> cells(double whole_ms) const {
    constexpr double kShortRunMs = 0.5;
    return {fixed(ms, whole_ms < kShortRunMs ? 5 : 3),
            fixed(whole_ms > 0 ? 100 * ms / whole_ms : 0, 1) + "%",
            number_text(calls, 7),
            rate_text(2 * multiply_adds, ms),
            rate_text(bytes, ms),
            work->device,
            work->op};
  }
  Json::Fields fields() const {
    return {{"op", work->op},
            {"device", work->device},
            {"ms", ms},
            {"traced_ms", traced_ms},
            {"calls", calls},
            {"multiply_adds", multiply_adds},
            {"bytes", bytes},
            {"gflop_per_s", rate(2 * multiply_adds, ms)},
            {"gb_per_s", rate(bytes, ms)}};
  }
};

Profile::Profile(const Trace& trace) {
  for (const Trace::Total& total : trace.totals()) {
    if (total.calls == 0) continue;
    Sum& sum = sums_[total.work ? *total.work : core_work()];
    sum.calls += static_cast<double>(total.calls);
    sum.ms += static_cast<double>(total.ns) / 1e6;
  }
}

void Profile::add(const Profile& more) {
  for (const auto& [work, added] : more.sums_) {
    Sum& sum = sums_[work];
    sum = {sum.calls + added.calls, sum.ms + added.ms};
  }
  runs_ += more.runs_;
}

double Profile::multiply_adds() const {
  double count = 0;
  for (const auto& [work, sum] : sums_) count += work.multiply_adds * sum.calls;
  return count / static_cast<double>(runs_);
}

/// Timing a call costs the same whatever its size, and less than the quickest call took. Where the
/// host waits for a queue, that is most of the cost, and the rest is the overlap that was lost. On
/// the host, any more is the machine's noise, and stays.
void Profile::take_off_tracing(std::vector<Line>& lines, double untraced_ms) {
  constexpr double kMostOfTheQuickest = 0.9;
  const double excess = Line::sum(lines).ms - untraced_ms;
  if (untraced_ms <= 0 || excess <= 0) return;
  const bool queued =
      std::ranges::any_of(lines, [](const Line& line) { return line.work->queued; });
  Line slowed;
  double quickest = HUGE_VAL;
  for (const Line& line : lines) {
    if (line.work->queued != queued) continue;
    slowed.add(line);
    quickest = std::min(quickest, line.ms / line.calls);
  }
  const double each = std::min(excess / slowed.calls, kMostOfTheQuickest * quickest);
  const double left = slowed.ms - (each * slowed.calls);
  const double kept = queued && slowed.ms > excess ? (slowed.ms - excess) / left : 1;
  for (Line& line : lines) {
    if (line.work->queued == queued) line.ms = (line.ms - (each * line.calls)) * kept;
  }
}

std::vector<Profile::Line> Profile::kernels(double untraced_ms) const {
  const auto runs = static_cast<double>(runs_);
  std::vector<Line> lines;
  for (const auto& [work, sum] : sums_) {
    const double calls = sum.calls / runs;
    const double ms = sum.ms / runs;
    lines.push_back({&work, calls, ms, ms, work.multiply_adds * calls, work.bytes * calls});
  }
  take_off_tracing(lines, untraced_ms);
  std::ranges::stable_sort(lines, std::greater<>(), &Line::ms);
  return lines;
}

std::vector<Profile::Line> Profile::by_op(const std::vector<Line>& kernels) {
  std::map<std::pair<std::string_view, std::string_view>, Line> ops;
  for (const Line& line : kernels) ops[{line.work->op, line.work->device}].add(line);
  std::vector<Line> lines;
  for (const auto& [key, line] : ops) lines.push_back(line);
  std::ranges::stable_sort(lines, std::greater<>(), &Line::ms);
  return lines;
}

std::string Profile::text(double untraced_ms, size_t most) const {
  constexpr size_t kNumbers = 5;
  const std::vector<Line> lines = kernels(untraced_ms);
  const Line all = Line::sum(lines);
  Rows ops{{"MS", "SHARE", "CALLS", "GFLOP/S", "GB/S", "DEVICE", "OP"}};
  Rows rows = ops;
  rows[0].insert(rows[0].end(), {"NODE", "SHAPES"});
  for (const Line& line : std::span(lines).first(std::min(most, lines.size()))) {
    rows.push_back(line.cells(all.ms));
    rows.back().insert(rows.back().end(), {printable(line.work->name), shapes_text(*line.work)});
  }
  for (const Line& line : by_op(lines)) ops.push_back(line.cells(all.ms));
  std::string text = number_table(std::move(rows), kNumbers);
  if (lines.size() > most) text += concat("and ", lines.size() - most, " more\n");
  text += concat("\n", number_table(std::move(ops), kNumbers), "In all, ", number_text(all.ms, 4),
                 " ms and ", number_text(all.multiply_adds / 1e6, 6), " million multiply-adds");
  if (all.multiply_adds > 0)
    text += concat(": ", rate_text(2 * all.multiply_adds, all.ms), " GFLOP/s");
  if (all.ms < all.traced_ms)
    text += concat(". Tracing cost ", number_text(all.traced_ms - all.ms, 2), " ms more");
  return text + ".\n";
}

std::string Profile::json(double untraced_ms) const {
  const std::vector<Line> lines = kernels(untraced_ms);
  std::vector<Json> rows;
  for (const Line& line : lines) {
    Json::Fields fields = line.fields();
    fields.insert(fields.end(), {{"name", line.work->name},
                                 {"inputs", line.work->inputs},
                                 {"outputs", line.work->outputs}});
    rows.push_back(Json::object(fields));
  }
  std::vector<Json> ops;
  for (const Line& line : by_op(lines)) ops.push_back(Json::object(line.fields()));
  const Line all = Line::sum(lines);
  return Json::document({{"version", kProfileVersion},
                         {"traced_runs", runs_},
                         {"traced_ms", all.traced_ms},
                         {"multiply_adds", all.multiply_adds},
                         {"profile", Json::lines(rows)},
                         {"ops", Json::lines(ops)}});
}

}  // namespace bp
