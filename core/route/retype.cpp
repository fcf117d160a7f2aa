// A value that a widened or narrowed node makes is held in that node's dtype. It is cast back only
// when something needs the dtype that the model gave it, so casts sit at the edges of regions.
#include <algorithm>

#include "base/text.hpp"
#include "graph/op_table.hpp"
#include "route/match.hpp"
#include "route/passes.hpp"

namespace bp {
namespace {

class Retyper {
 public:
  Retyper(GraphPlan& plan, const PlanRequest& request)
      : plan_(plan),
        graph_(plan.graph),
        request_(request),
        precision_(option_text(request.options, "precision")),
        narrow_(dtype_from_name(precision_)) {}

  bool run() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    std::vector<Placement> placements = std::exchange(plan_.placements, {});
    for (size_t n = 0; n < nodes.size(); ++n) add(std::move(nodes[n]), std::move(placements[n]));
    for (const ValueId output : graph_.outputs) as(output, dtype(output), 0);
    return narrowed_;
  }

 private:
  struct Held {
    ValueId value;
    int target;
  };

  DType dtype(ValueId id) const { return graph_[id].facts.dtype; }
  DType held_dtype(ValueId id) const {
    const auto held = held_.find(id);
    return held == held_.end() ? DType::unknown : dtype(held->second.value);
  }

  void emit(Node node, Placement placement) {
    graph_.nodes.push_back(std::move(node));
    plan_.placements.push_back(std::move(placement));
  }

  /// The value in the given dtype, cast on `target` if it is not there yet.
  ValueId as(ValueId id, DType wanted, int target) {
    const auto held = held_.find(id);
    const ValueId source = held == held_.end() ? id : held->second.value;
    if (dtype(source) == wanted) return source;
    const auto [cached, is_new] = casts_.try_emplace({id, wanted}, id);
    if (!is_new) return cached->second;
    const std::string name = concat(graph_[id].name, "/as_", wanted);
    if (const Value& value = graph_[source]; value.data && value.facts.reals) {
      // It stays a stored constant, so that a plugin can read a Clip's bounds while it plans.
      return cached->second = graph_.add_constant(
                 name, constant_from_reals(wanted, value.data->shape, *value.facts.reals));
    }
    if (wanted == dtype(id)) {
      target = held->second.target;
    } else {
      cached->second = graph_.add_value(name, graph_[id].facts);
      graph_[cached->second].facts.dtype = wanted;
    }
    Node cast;
    cast.name = name;
    cast.op = "Cast";
    cast.inputs = {source};
    cast.outputs = {cached->second};
    cast.attributes["to"] = std::vector{static_cast<int64_t>(wanted)};
    complete(cast);
    infer_outputs(graph_, cast);
    Placement placement = place_extra(graph_, cast, request_, target);
    emit(std::move(cast), std::move(placement));
    return cached->second;
  }

  /// Emits `changed`, from with_dtype, in place of `node`.
  void emit_changed(const Node& node, Node changed, Placement placement) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      changed.inputs[i] = as(node.inputs[i], dtype(changed.inputs[i]), placement.target);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (changed.outputs[i] == node.outputs[i]) continue;
      held_[node.outputs[i]] = {changed.outputs[i], placement.target};
    }
    emit(std::move(changed), std::move(placement));
  }

  bool try_dtype(const Node& node, Placement& placement, bp_dtypes from, DType to) {
    std::optional<Node> changed = with_dtype(graph_, node, from, to);
    if (!changed) return false;
    const bp_op* row = match(graph_, *changed, request_.targets[placement.target], false).row;
    if (row == nullptr) return false;
    placement.row = row;
    if (to != DType::f32) {
      narrowed_ = true;
      if (placement.reason.empty()) placement.reason = "precision=" + precision_;
    } else if (placement.how == How::native) {
      placement.how = How::widened;
      placement.reason = "its input is f32 already";
    }
    emit_changed(node, std::move(*changed), std::move(placement));
    return true;
  }

  bool should_narrow(const Node& node) const {
    if (!narrow_ || node.def == nullptr || node.inputs.empty()) return false;
    if (node.op == "Attention") return held_dtype(node.inputs[0]) == narrow_;
    if (node.op == "MatMul" || node.op == "Gemm" ||
        (node.def->is(kHeavy) && node.def->is(kSpatial)))
      return true;
    if (!node.def->is(kElementwise | kMovement | kSpatial)) return false;
    const auto narrow = [&](ValueId id) { return held_dtype(id) == narrow_; };
    return std::ranges::any_of(node.inputs, narrow) &&
           std::ranges::all_of(node.inputs, [&](ValueId id) {
             return id == kAbsent || dtype(id) != DType::f32 || graph_[id].constant || narrow(id);
           });
  }

  /// A cheap op joins the widened region that feeds it, which saves two casts. Anything else keeps
  /// its dtype, or one widened node would turn the rest of an f16 model into f32.
  bool joins_wide_region(const Node& node, int target) const {
    if (node.def == nullptr || !node.def->is(kElementwise | kMovement)) return false;
    const auto on_host = [&](int index) { return request_.targets[index].host_memory(); };
    return std::ranges::any_of(node.inputs, [&](ValueId id) {
      if (held_dtype(id) != DType::f32) return false;
      const int source = held_.at(id).target;
      return source == target || (on_host(source) && on_host(target));
    });
  }

  bool retype_kernel(const Node& node, Placement& placement) {
    if ((placement.widened || joins_wide_region(node, placement.target)) &&
        try_dtype(node, placement, kHalves, DType::f32))
      return true;
    return should_narrow(node) && try_dtype(node, placement, bit(DType::f32), *narrow_);
  }

  /// Views, shapes and casts take their input in whichever dtype it is held.
  void read_held(Node& node, Placement& placement) {
    const Held held = held_.at(node.inputs[0]);
    Node changed = node;
    changed.inputs[0] = held.value;
    if (placement.role == Role::view) {
      Value output = graph_[node.outputs[0]];
      output.facts.dtype = dtype(held.value);
      changed.outputs[0] = graph_.add_value(std::move(output.name), std::move(output.facts));
      held_[node.outputs[0]] = {changed.outputs[0], held.target};
    } else if (node.op == "Cast" && dtype(held.value) == dtype(node.outputs[0])) {
      changed.op = "Identity";
      changed.attributes.clear();
      complete(changed);
      placement = place_extra(graph_, changed, request_, held.target);
    } else if (node.op == "Cast" && placement.role == Role::kernel) {
      const bp_op* row = match(graph_, changed, request_.targets[placement.target], false).row;
      if (row == nullptr) return;
      placement.row = row;
    } else if (node.op != "Shape" && node.op != "Size") {
      return;
    }
    node = std::move(changed);
  }

  void add(Node node, Placement placement) {
    node.tf32 = precision_ == "tf32";
    const bool runs = placement.role == Role::kernel && placement.how != How::shape;
    if (runs && retype_kernel(node, placement)) return;
    if (held_.contains(node.input(0))) read_held(node, placement);
    for (const ValueId input : node.inputs) {
      if (held_.contains(input)) as(input, dtype(input), 0);
    }
    emit(std::move(node), std::move(placement));
  }

  GraphPlan& plan_;
  Graph& graph_;
  const PlanRequest& request_;
  std::string precision_;
  std::optional<DType> narrow_;
  std::map<ValueId, Held> held_;
  std::map<std::pair<ValueId, DType>, ValueId> casts_;
  bool narrowed_ = false;
};

}  // namespace

bool retype(GraphPlan& plan, const PlanRequest& request) { return Retyper(plan, request).run(); }

}  // namespace bp
