#include "exec/trace.hpp"

#include <map>

#include "device/device.hpp"
#include "output/json.hpp"

namespace bp {
namespace {

constexpr int kTraceVersion = 1;
constexpr size_t kMostSpans = 1'000'000;

double microseconds(Trace::Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

}  // namespace

void Trace::add(const char* category, std::string name, std::string op, std::string device,
                Clock::time_point start) {
  const Clock::duration length = Clock::now() - start;
  if (spans_.size() == kMostSpans) {
    ++dropped_;
    return;
  }
  spans_.push_back(
      {category, std::move(name), std::move(op), std::move(device), start - origin_, length});
}

void Trace::add_kernel(std::string name, std::string ops, const Device& device,
                       Clock::time_point start) {
  add("node", std::move(name), std::move(ops), device.name(), start);
}

void Trace::add_transfer(std::string_view value, const Device* from, const Device* to,
                         Clock::time_point start) {
  const auto name = [](const Device* device) {
    return device == nullptr ? "host" : device->name();
  };
  add("transfer", std::string(value), "copy", concat(name(from), " -> ", name(to)), start);
}

std::string Trace::json() const {
  std::vector<Json> events;
  std::map<std::string, size_t> tracks;
  for (const Span& span : spans_) {
    const auto [track, is_new] = tracks.try_emplace(span.device, tracks.size() + 1);
    const size_t thread = track->second;
    if (is_new) {
      events.push_back(Json::object({{"name", "thread_name"},
                                     {"ph", "M"},
                                     {"pid", 1},
                                     {"tid", thread},
                                     {"args", Json::object({{"name", span.device}})}}));
    }
    events.push_back(
        Json::object({{"name", span.name},
                      {"cat", span.category},
                      {"ph", "X"},
                      {"ts", microseconds(span.start)},
                      {"dur", microseconds(span.length)},
                      {"pid", 1},
                      {"tid", thread},
                      {"args", Json::object({{"op", span.op}, {"device", span.device}})}}));
  }
  return Json::document(
      {{"version", kTraceVersion}, {"dropped", dropped_}, {"traceEvents", Json::lines(events)}});
}

}  // namespace bp
