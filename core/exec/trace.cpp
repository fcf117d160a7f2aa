#include "exec/trace.hpp"

#include <map>

#include "base/json_text.hpp"
#include "base/text.hpp"
#include "device/device.hpp"

namespace bp {
namespace {

constexpr int kTraceVersion = 1;
constexpr size_t kMostSpans = 1'000'000;

std::string microseconds(Trace::Clock::duration time) {
  const auto nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
  return concat(nanoseconds / 1000, ".", concat(1000 + (nanoseconds % 1000)).substr(1));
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
  std::vector<std::string> events;
  std::map<std::string, size_t> tracks;
  for (const Span& span : spans_) {
    const auto [track, is_new] = tracks.try_emplace(span.device, tracks.size() + 1);
    const std::string thread = concat(track->second);
    if (is_new) {
      events.push_back(json_object({{"name", "\"thread_name\""},
                                    {"ph", "\"M\""},
                                    {"pid", "1"},
                                    {"tid", thread},
                                    {"args", json_object({{"name", json_string(span.device)}})}}));
    }
    events.push_back(json_object({{"name", json_string(span.name)},
                                  {"cat", json_string(span.category)},
                                  {"ph", "\"X\""},
                                  {"ts", microseconds(span.start)},
                                  {"dur", microseconds(span.length)},
                                  {"pid", "1"},
                                  {"tid", thread},
                                  {"args", json_object({{"op", json_string(span.op)},
                                                        {"device", json_string(span.device)}})}}));
  }
  return json_document({{"version", concat(kTraceVersion)},
                        {"dropped", concat(dropped_)},
                        {"traceEvents", json_lines(events)}});
}

}  // namespace bp
