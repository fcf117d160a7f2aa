#include "route/plan.hpp"

#include <algorithm>
#include <array>

#include "graph/irregular.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"
#include "graph/rewrites/skip_padding.hpp"
#include "route/budget.hpp"
#include "route/int8.hpp"
#include "route/layer_order.hpp"
#include "route/match.hpp"
#include "route/partition.hpp"
#include "route/passes.hpp"

namespace bp {
namespace {

/// One line for each node; of nodes with the same op and reason, only the first few.
class NodeList {
 public:
  void add(const std::string& node, const std::string& op, const std::string& reason) {
    ++count_;
    const auto [kind, is_new] = kinds_.try_emplace({op, reason});
    if (is_new) order_.push_back(&*kind);
    kind->second.push_back(printable(node));
  }

  void add(const Graph& graph, const Node& node, const std::string& reason) {
    add(node.name, concat(printable(node.op), "(", main_dtype(graph, node), ")"), reason);
  }

  /// Throws "N nodes PROBLEM" with the list, unless it is empty.
  void fail_if_any(const std::string& problem) const {
    constexpr size_t kShown = 5;
    if (count_ == 0) return;
    Rows rows;
    for (const auto* kind : order_) {
      const auto& [what, nodes] = *kind;
      for (size_t i = 0; i < std::min(nodes.size(), kShown); ++i) {
        rows.push_back({nodes[i], what.first, what.second});
      }
      if (nodes.size() > kShown)
        rows.push_back({concat("and ", nodes.size() - kShown, " more"), what.first});
    }
    std::string lines = table(rows, "  ");
    lines.pop_back();
    fail(BP_UNSUPPORTED, counted(count_, "node"), " ", problem, "\n", lines);
  }

 private:
  using Kinds = std::map<std::pair<std::string, std::string>, std::vector<std::string>>;
  Kinds kinds_;
  std::vector<const Kinds::value_type*> order_;
  size_t count_ = 0;
};

/// Ops that nobody declares have no shape rule either, so they are found before anything else.
void find_unknown_ops(Graph& graph, const PlanRequest& request, NodeList& unknown) {
  for (Node& node : graph.nodes) {
    for (Graph& body : node.bodies) {
      remove_dead_nodes(body);
      find_unknown_ops(body, request, unknown);
    }
    const auto declares = [&](const Target& t) { return t.declarations->ops.contains(node.op); };
    if (node.def != nullptr || std::ranges::any_of(request.targets, declares)) continue;
    unknown.add(node.name, printable(node.op),
                "no listed device implements it, and neither does the core");
  }
}

void note_default_how(const Graph& graph, std::vector<How>& default_how) {
  for (const Node& node : graph.nodes) {
    for (const Graph& body : node.bodies) note_default_how(body, default_how);
    const auto output =
        std::ranges::find_if(node.outputs, [](ValueId id) { return id != kAbsent; });
    if (output == node.outputs.end() || node.op == "Identity") continue;
    const Value& value = graph[*output];
    const bool shape = value.facts.evaluated() || (node.def != nullptr && node.def->is(kView));
    for (const int32_t origin : node.origins) {
      if (value.constant) {
        default_how[origin] = How::folded;
      } else {
        default_how[origin] = shape ? How::shape : How::skipped;
      }
    }
  }
}

void check_pins(const PlanRequest& request) {
  if (request.pins.empty()) return;
  std::vector<std::string> names;
  for (const FileNode& node : request.model->nodes) names.push_back(node.name);
  const std::set<std::string_view> known(names.begin(), names.end());
  for (const auto& [node, target] : request.pins) {
    if (known.contains(node)) continue;
    fail(BP_INVALID, "cannot pin ", quote(node), ": the model has no such node. The nearest is ",
         quote(nearest(node, names)));
  }
}

void apply_last_only(const PlanRequest& request, Graph& graph) {
  std::vector<std::string> outputs;
  for (const Port& port : request.model->outputs) outputs.push_back(port.name);
  for (const std::string& name : split(option_text(request.options, "last_only"), ',')) {
    const auto found = std::ranges::find(outputs, name);
    if (found == outputs.end()) {
      fail(BP_INVALID, "last_only names ", quote(name), ", which is no output of the model. The ",
           "nearest is ", quote(nearest(name, outputs)));
    }
    keep_last_position(graph, found - outputs.begin());
  }
}

void apply_padding(Plan& plan, Graph& graph) {
  if (option_text(plan.options, "padding") != "skip") return;
  // The request may be that of an earlier plan.
  std::erase_if(plan.notes, [](const std::string& note) { return note.starts_with("padding="); });
  const bool ragged = plan.targets[0].declarations->ops.contains("RaggedAttention");
  plan.notes.push_back(skip_padding(graph, ragged));
}

class Planner {
 public:
  explicit Planner(const PlanRequest& request)
      : request_(request), strict_(option_flag(request.options, "strict", false)) {}

  GraphPlan plan(Graph graph) {
    GraphPlan plan;
    plan.graph = std::move(graph);
    const Int8Choices int8(plan.graph, request_);
    narrowed_ = narrowed_ || int8.quantized_any();
    place(plan);
    if (all_placed(plan)) {
      if (!strict_ && option_flag(request_.options, "weigh", true)) weigh_transfers(plan, request_);
      narrowed_ = retype(plan, request_) || narrowed_;
      int8.explain(plan);
    }
    for (int32_t n = 0; n < std::ssize(plan.graph.nodes); ++n) {
      Node& node = plan.graph.nodes[n];
      const Placement& placement = plan.placements[n];
      for (Graph& body : node.bodies) plan.bodies[n].push_back(this->plan(std::move(body)));
      node.bodies.clear();
      if (is_unplaced(placement)) unplaced_.add(plan.graph, node, placement.reason);
      if (placement.how == How::rerouted) rerouted_.add(plan.graph, node, placement.reason);
    }
    if (all_placed(plan)) {
      cut_segments(plan);
      refused_groups_.merge(form_steps(plan, request_));
    }
    return plan;
  }

  void require_placed() const { unplaced_.fail_if_any("cannot run on any device"); }

  void conclude(std::vector<std::string>& notes) const {
    const std::string& first = request_.targets[0].name;
    if (strict_)
      rerouted_.fail_if_any(concat("cannot run on ", first, ", and --strict forbids rerouting"));
    const std::string precision = option_text(request_.options, "precision");
    const auto add = [&](std::string note) {
      // A request may be that of an earlier plan.
      if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
    };
    if (precision == "int8" && !narrowed_) add(int8_has_no_effect(request_.targets[0]));
    if (dtype_from_name(precision) && !narrowed_) {
      add(concat("precision=", precision,
                 " has no effect: no f32 matrix product or convolution of this model can run in ",
                 precision, " on ", first));
    }
    // The reasons of the nodes have them all.
    if (!refused_groups_.empty())
      add("a group was refused: " + printable(*refused_groups_.begin()));
  }

 private:
  static bool is_unplaced(const Placement& p) { return p.role == Role::kernel && p.target < 0; }
  static bool all_placed(const GraphPlan& plan) {
    return std::ranges::none_of(plan.placements, is_unplaced);
  }

  /// A change of layout adds and moves nodes, so the ladder then runs again.
  void place(GraphPlan& plan) const {
    place_nodes(plan, request_, true);
    std::vector<bool> wanted;
    // A transpose between a claim's nodes would break it up. One can pass through all those of a
    // quantised elementwise op, or Concat.
    std::vector<bool> movable(plan.claims.size());
    for (size_t n = 0; n < plan.placements.size(); ++n) {
      const Placement& placement = plan.placements[n];
      const Node& node = plan.graph.nodes[n];
      wanted.push_back(placement.row != nullptr &&
                       (placement.row->flags & BP_OP_CHANNELS_LAST) != 0);
      if (placement.claim < 0 || placement.row == nullptr) continue;
      movable[placement.claim] = wanted.back() || node.def->is(kElementwise) || node.op == "Concat";
    }
    if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) return;
    std::vector<bool> kept;
    for (const Placement& placement : plan.placements) {
      kept.push_back(placement.claim >= 0 && !movable[placement.claim]);
    }
    to_channels_last(plan.graph, wanted, kept);
    place_nodes(plan, request_, false);
  }

  const PlanRequest& request_;
  bool strict_;
  bool narrowed_ = false;
  std::set<std::string> refused_groups_;
  NodeList unplaced_;
  NodeList rerouted_;
};

/// While a device is over its budget, rules some nodes out for it and places them all again.
void place_within_budgets(Plan& plan, Graph graph) {
  const auto refused = plan.refusals.reasons;
  const bool limited = has_budgets(plan);
  // One round nearly always does. After these, the rest is left to the run that does not fit.
  const size_t most_rounds = 4 * plan.targets.size();
  std::set<std::string> known;
  for (size_t round = 0;; ++round) {
    Planner planner(plan);
    plan.main = planner.plan(limited ? graph : std::exchange(graph, {}));
    planner.require_placed();
    if (limited && round == 0 && is_over_budget(plan)) {
      order_by_layers(graph);
    } else if (round == 0 || round == most_rounds || !partition(plan, known)) {
      planner.conclude(plan.notes);
      break;
    }
  }
  check_host_budget(plan);
  // A later plan may have other rooms.
  plan.refusals.reasons = refused;
}

void fill_in(Plan& plan) {
  Graph graph = plan.model->graph;
  remove_dead_nodes(graph);
  NodeList unknown;
  find_unknown_ops(graph, plan, unknown);
  unknown.fail_if_any("cannot run on any device");

  if (plan.options.contains("seed"))
    seed_random_nodes(graph, option_count(plan.options, "seed", 0, SIZE_MAX));
  const CustomRule custom = custom_rule(plan.targets);
  regularize(graph, plan.refusals.irregular, custom);
  infer_graph(graph, custom);
  plan.default_how.clear();
  for (const FileNode& node : plan.model->nodes) {
    plan.default_how.push_back(node.op == "Constant" ? How::folded : How::skipped);
  }
  note_default_how(graph, plan.default_how);
  apply_last_only(plan, graph);
  NearMisses misses;
  if (option_flag(plan.options, "rewrite", true)) {
    misses = normalize(graph, custom);
  } else {
    resolve_cast_like(graph);
  }
  apply_padding(plan, graph);
  place_within_budgets(plan, std::move(graph));
  plan.main.near_misses.insert(plan.main.near_misses.begin(), misses.begin(), misses.end());
}

}  // namespace

const char* name(How how) {
  constexpr std::array kNames{"native",  "widened", "decomposed", "rerouted",
                              "skipped", "folded",  "shape"};
  return kNames.at(static_cast<size_t>(how));
}

bool Refusals::same_work(const Refusals& other) const {
  const auto same = [](const auto& a, const auto& b) {
    return std::ranges::equal(a, b,
                              [](const auto& x, const auto& y) { return x.first == y.first; });
  };
  return irregular == other.irregular && same(reasons, other.reasons) &&
         same(ungrouped, other.ungrouped) && same(unclaimed, other.unclaimed);
}

void Refusals::add(const Refusals& more) {
  const Refusals before = *this;
  reasons.insert(more.reasons.begin(), more.reasons.end());
  ungrouped.insert(more.ungrouped.begin(), more.ungrouped.end());
  unclaimed.insert(more.unclaimed.begin(), more.unclaimed.end());
  irregular |= more.irregular;
  if (!same_work(before)) return;
  fail(BP_UNSUPPORTED, more.reasons.empty() ? "a device refused work that cannot be moved"
                                            : more.reasons.begin()->second);
}

std::shared_ptr<Plan> make_plan(PlanRequest request) {
  auto plan = std::make_shared<Plan>();
  static_cast<PlanRequest&>(*plan) = std::move(request);
  check_pins(*plan);
  for (;;) {
    try {
      fill_in(*plan);
      return plan;
    } catch (const Irregular& error) {
      if ((plan->refusals.irregular & error.form()) != 0) throw;
      plan->refusals.irregular |= error.form();
    }
  }
}

}  // namespace bp
