#include "report/report.hpp"

#include <algorithm>

#include "output/json.hpp"
#include "report/explanation.hpp"

namespace bp {
namespace {

constexpr int kReportVersion = 1;

std::string or_dash(const std::string& text) { return text.empty() ? "-" : printable(text); }

/// The most frequent first.
std::string op_list(const std::map<std::string, size_t>& counts) {
  constexpr size_t kShown = 4;
  std::vector<std::pair<std::string, size_t>> ops(counts.begin(), counts.end());
  std::ranges::stable_sort(ops, std::greater<>(), [](const auto& op) { return op.second; });
  std::vector<std::string> names;
  for (const auto& op : ops) names.push_back(printable(op.first));
  return join(names, kShown);
}

std::string memory_table(const Explanation& explained) {
  const auto size = [](const std::optional<uint64_t>& bytes, const char* absent) {
    return bytes ? byte_size(*bytes) : absent;
  };
  Rows rows{{"MEMORY", "WEIGHTS", "SCRATCH", "CACHE", "CAPACITY"}};
  for (const auto& entry : explained.memory) {
    rows.push_back({entry.device, byte_size(entry.weights), size(entry.scratch, "?"),
                    size(entry.cache, "?"), size(entry.capacity, "-")});
  }
  return rows.size() > 1 ? "\n" + table(rows) : "";
}

Json memory_json(const Explanation::MemoryEntry& entry) {
  Json::Fields fields{{"device", entry.device}, {"weights", entry.weights}};
  if (entry.scratch) fields.emplace_back("scratch", *entry.scratch);
  if (entry.cache) fields.emplace_back("cache", *entry.cache);
  if (entry.capacity) fields.emplace_back("capacity", *entry.capacity);
  return Json::object(fields);
}

/// "Raised: 12 Attention, 12 Gelu."
std::string fusion_line(const Explanation& explained, bool raised) {
  constexpr size_t kShown = 4;
  constexpr size_t kLongest = 48;
  std::vector<std::string> items;
  for (const auto& fusion : explained.fusions) {
    if (fusion.raised != raised) continue;
    const size_t cut =
        fusion.ops.size() > kLongest ? fusion.ops.rfind('+', kLongest) : std::string::npos;
    items.push_back(concat(fusion.count, " ", printable(fusion.ops.substr(0, cut)),
                           cut == std::string::npos ? "" : "+..."));
  }
  return items.empty() ? "" : concat(raised ? "Raised: " : "Fused: ", join(items, kShown), ".\n");
}

/// A line for each of the first few reasons, with attention first.
std::string miss_lines(const Explanation& explained) {
  constexpr size_t kShown = 4;
  std::map<std::pair<std::string_view, std::string_view>, std::vector<size_t>> kinds;
  for (const auto& miss : explained.near_misses) kinds[{miss.op, miss.reason}].push_back(miss.node);
  std::string text;
  size_t shown = 0;
  for (const auto& [kind, nodes] : kinds) {
    if (shown++ == kShown)
      return text + concat("--nodes lists ", counted(kinds.size() - kShown, "more reason"), ".\n");
    text += concat("Not run as one ", printable(kind.first), ", at ",
                   quote(explained.nodes[nodes[0]].node->name),
                   nodes.size() > 1 ? concat(" and ", nodes.size() - 1, " more") : "", ": ",
                   escape_controls(kind.second), ".\n");
  }
  return text;
}

std::string closing_lines(const Plan& plan, const Explanation& explained) {
  std::string text = counted(explained.transfers.size(), "transfer") + ".";
  if (!explained.missing.empty()) {
    const Explanation::MissingOp& best = explained.missing[0];
    text += concat(" Implementing ", printable(best.op), " would ");
    text += best.transfers > 0
                ? concat("remove ", best.transfers, " of them.")
                : concat("bring ", counted(best.nodes, "node"), " to ", plan.targets[0].name, ".");
  }
  text += '\n';
  for (const std::string& note : explained.notes) text += concat("note: ", note, "\n");
  return text + memory_table(explained);
}

}  // namespace

std::string plan_summary(const Plan& plan) {
  const Explanation explained = explain(plan);
  // Devices keep the order of the list, and what runs on none comes last.
  std::map<std::tuple<ptrdiff_t, How, std::string>, std::map<std::string, size_t>> lines;
  for (const auto& entry : explained.nodes) {
    const auto place = std::ranges::find(plan.targets, entry.device, &Target::name);
    ++lines[{place - plan.targets.begin(), entry.how, entry.device}][entry.node->op];
  }
  Rows rows{{"DEVICE", "NODES", "HOW", "OPS"}};
  for (const auto& [key, ops] : lines) {
    size_t nodes = 0;
    for (const auto& op : ops) nodes += op.second;
    std::string count = concat(nodes);
    count.insert(0, rows[0][1].size() - std::min(count.size(), rows[0][1].size()), ' ');
    rows.push_back({or_dash(std::get<2>(key)), count, name(std::get<1>(key)), op_list(ops)});
  }
  return table(rows) + fusion_line(explained, true) + fusion_line(explained, false) +
         miss_lines(explained) + closing_lines(plan, explained);
}

std::string plan_nodes(const Plan& plan) {
  const Explanation explained = explain(plan);
  Rows rows{{"NODE", "OP", "DEVICE", "DTYPE", "HOW", "REASON"}};
  for (const auto& entry : explained.nodes) {
    std::string reason = entry.reason;
    const auto add = [&](const std::string& part) {
      reason += concat(reason.empty() ? "" : "; ", part);
    };
    if (!entry.device.empty() && entry.ran_as != entry.node->op)
      add("as " + printable(entry.ran_as));
    if (!entry.fused_into.empty()) add("fused into " + printable(entry.fused_into));
    rows.push_back({printable(entry.node->name), printable(entry.node->op), or_dash(entry.device),
                    or_dash(entry.dtype), name(entry.how), reason});
  }
  std::string text = table(rows) + "\n";
  rows = {{"KERNELS", "DEVICE", "HOW", "OPS"}};
  for (const auto& fusion : explained.fusions)
    rows.push_back({concat(fusion.count), fusion.device, fusion.raised ? "raised" : "fused",
                    printable(fusion.ops)});
  if (rows.size() > 1) text += table(rows) + "\n";
  rows = {{"NEAR MISS", "OF", "REASON"}};
  for (const auto& miss : explained.near_misses)
    rows.push_back({printable(explained.nodes[miss.node].node->name), printable(miss.op),
                    escape_controls(miss.reason)});
  if (rows.size() > 1) text += table(rows) + "\n";
  rows = {{"TRANSFER", "FROM", "TO"}};
  for (const auto& copy : explained.transfers)
    rows.push_back({printable(copy.value), copy.from, copy.to});
  if (rows.size() > 1) text += table(rows) + "\n";
  rows = {{"MISSING OP", "NODES", "TRANSFERS SAVED"}};
  for (const auto& op : explained.missing)
    rows.push_back({printable(op.op), concat(op.nodes), concat(op.transfers)});
  if (rows.size() > 1) text += table(rows) + "\n";
  return text + closing_lines(plan, explained);
}

std::string plan_json(const Plan& plan) {
  const Explanation explained = explain(plan);
  std::vector<Json> nodes;
  for (const auto& entry : explained.nodes) {
    nodes.push_back(Json::object({{"name", entry.node->name},
                                  {"op", entry.node->op},
                                  {"outputs", entry.node->outputs},
                                  {"device", entry.device},
                                  {"dtype", entry.dtype},
                                  {"how", name(entry.how)},
                                  {"reason", entry.reason},
                                  {"fused_into", entry.fused_into},
                                  {"ran_as", entry.ran_as}}));
  }
  std::vector<Json> transfers;
  for (const auto& copy : explained.transfers) {
    transfers.push_back(
        Json::object({{"value", copy.value}, {"from", copy.from}, {"to", copy.to}}));
  }
  std::vector<Json> missing;
  for (const auto& op : explained.missing) {
    missing.push_back(
        Json::object({{"op", op.op}, {"nodes", op.nodes}, {"transfers", op.transfers}}));
  }
  std::vector<Json> memory;
  for (const auto& entry : explained.memory) memory.push_back(memory_json(entry));
  std::vector<Json> fusions;
  for (const auto& fusion : explained.fusions) {
    fusions.push_back(Json::object({{"ops", fusion.ops},
                                    {"device", fusion.device},
                                    {"how", fusion.raised ? "raised" : "fused"},
                                    {"count", fusion.count}}));
  }
  std::vector<Json> misses;
  for (const auto& miss : explained.near_misses) {
    misses.push_back(Json::object({{"node", explained.nodes[miss.node].node->name},
                                   {"op", miss.op},
                                   {"reason", miss.reason}}));
  }
  return Json::document({{"version", kReportVersion},
                         {"nodes", Json::lines(nodes)},
                         {"transfers", Json::lines(transfers)},
                         {"missing", Json::lines(missing)},
                         {"memory", Json::lines(memory)},
                         {"fusions", Json::lines(fusions)},
                         {"near_misses", Json::lines(misses)},
                         {"notes", explained.notes}});
}

}  // namespace bp
