#include "exec/trace.hpp"

#include <map>
#include <utility>

#include "output/json.hpp"

namespace bp {
namespace {

constexpr int kTraceVersion = 1;
constexpr size_t kMostSpans = 1'000'000;

double microseconds(int64_t ns) { return static_cast<double>(ns) / 1e3; }

}  // namespace

void Trace::start() {
  ++run_;
  totals_.assign(1, {});
  spans_.clear();
  dropped_ = 0;
  origin_ = last_ = now_ns();
}

void Trace::renew(Mark& mark, Work work) {
  if (!mark.work || *mark.work != work) mark = {std::make_shared<const Work>(std::move(work))};
}

void Trace::enrol(Mark& mark) {
  totals_.push_back({mark.work});
  mark.run = run_;
  mark.total = totals_.size() - 1;
}

void Trace::add(size_t total, int64_t end) {
  const int64_t start = std::exchange(last_, end);
  ++totals_[total].calls;
  totals_[total].ns += end - start;
  if (total == 0) return;
  if (spans_.size() == kMostSpans) {
    ++dropped_;
  } else {
    spans_.push_back({total, start - origin_, end - start});
  }
}

std::string Trace::json() const {
  std::vector<Json> events;
  std::map<std::string, size_t> tracks;
  for (const Span& span : spans_) {
    const Work& work = *totals_[span.total].work;
    const auto [track, is_new] = tracks.try_emplace(work.device, tracks.size() + 1);
    const size_t thread = track->second;
    if (is_new) {
      events.push_back(Json::object({{"name", "thread_name"},
                                     {"ph", "M"},
                                     {"pid", 1},
                                     {"tid", thread},
                                     {"args", Json::object({{"name", work.device}})}}));
    }
    const Json arguments = Json::object({{"op", work.op},
                                         {"device", work.device},
                                         {"inputs", work.inputs},
                                         {"outputs", work.outputs},
                                         {"multiply_adds", work.multiply_adds},
                                         {"bytes", work.bytes}});
    events.push_back(Json::object({{"name", work.name},
                                   {"cat", work.is_transfer ? "transfer" : "node"},
                                   {"ph", "X"},
                                   {"ts", microseconds(span.start)},
                                   {"dur", microseconds(span.length)},
                                   {"pid", 1},
                                   {"tid", thread},
                                   {"args", arguments}}));
  }
  return Json::document(
      {{"version", kTraceVersion}, {"dropped", dropped_}, {"traceEvents", Json::lines(events)}});
}

}  // namespace bp
