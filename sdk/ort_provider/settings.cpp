#include "ort_provider/settings.hpp"

#include <cctype>
#include <sstream>

namespace backplane::ort {
namespace {

constexpr std::string_view kPin = "pin.";
constexpr std::string_view kDim = "dim.";
constexpr std::string_view kLastOnly = "last_only";
constexpr std::string_view kSessionThreads = "session.intra_op_num_threads";

/// The host files provider options among the session's own, under this prefix.
std::string provider_prefix() {
  std::string prefix = std::string("ep.") + kProviderName + ".";
  for (char& c : prefix) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return prefix;
}

Options session_entries(const Host& host, const OrtSessionOptions* session) {
  const std::unique_ptr<OrtKeyValuePairs, decltype(host->ReleaseKeyValuePairs)> pairs(
      host.get<OrtKeyValuePairs*>(&OrtApi::GetSessionOptionsConfigEntries, session),
      host->ReleaseKeyValuePairs);
  const char* const* keys = nullptr;
  const char* const* values = nullptr;
  size_t count = 0;
  host->GetKeyValuePairs(pairs.get(), &keys, &values, &count);
  Options entries;
  for (size_t i = 0; i < count; ++i) entries.emplace_back(keys[i], values[i]);
  return entries;
}

bool has_node(const Graph& graph, std::string_view name) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return node.name == name || std::ranges::any_of(node.bodies, [&](const Graph& body) {
             return has_node(body, name);
           });
  });
}

bool has_input_dimension(const Graph& graph, std::string_view name) {
  return std::ranges::any_of(graph.inputs, [&](const std::string& input) {
    return std::ranges::count(graph.values.at(input).dim_names, name) > 0;
  });
}

}  // namespace

Settings::Settings(const Host& host, const OrtSessionOptions* session) {
  const std::string prefix = provider_prefix();
  std::string threads;
  for (const auto& [entry, value] : session_entries(host, session)) {
    if (entry == kSessionThreads && value != "0") threads = value;
    if (!entry.starts_with(prefix)) continue;
    const std::string key = entry.substr(prefix.size());
    if (key == kLastOnly) {
      std::istringstream names(value);
      for (std::string name; std::getline(names, name, ',');) named_.emplace_back(key, name);
    } else {
      (key.starts_with(kPin) || key.starts_with(kDim) ? named_ : runtime_).emplace_back(key, value);
    }
  }
  if (!threads.empty() &&
      std::ranges::count(runtime_, "threads", &Options::value_type::first) == 0) {
    runtime_.emplace_back("threads", threads);
  }
}

Options Settings::for_part(const Graph& part, const Names& outputs) {
  Options options;
  std::string last_only;
  for (size_t i = 0; i < named_.size(); ++i) {
    const auto& [key, value] = named_[i];
    if (key == kLastOnly) {
      if (std::ranges::count(outputs, value) == 0) continue;
      last_only += (last_only.empty() ? "" : ",") + value;
    } else if (key.starts_with(kPin) ? has_node(part, key.substr(kPin.size()))
                                     : has_input_dimension(part, key.substr(kDim.size()))) {
      options.push_back(named_[i]);
    } else {
      continue;
    }
    used_.insert(i);
  }
  if (!last_only.empty()) options.emplace_back(kLastOnly, last_only);
  return options;
}

void Settings::check_all_used() const {
  for (size_t i = 0; i < named_.size(); ++i) {
    if (used_.contains(i)) continue;
    throw Error(BP_INVALID, "the option " + named_[i].first + "=" + named_[i].second +
                                " names nothing in the parts of the model that Backplane runs");
  }
}

}  // namespace backplane::ort
