// A value that a widened or narrowed node makes is held in that node's dtype. It is cast back only
// when something needs the dtype that the model gave it, so casts sit at the edges of regions.
#include <algorithm>

#include "graph/builder.hpp"
#include "graph/op_table.hpp"
#include "output/text.hpp"
#include "route/match.hpp"
#include "route/narrowing.hpp"
#include "route/passes.hpp"
#include "route/rounding.hpp"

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
    std::vector<const char*> objections(graph_.nodes.size());
    if (narrow_) objections = find_objections(graph_, *narrow_);
    std::vector<std::optional<Node>> retyped;
    for (size_t n = 0; n < graph_.nodes.size(); ++n) {
      graph_.nodes[n].tf32 = precision_ == "tf32";
      retyped.push_back(choose(graph_.nodes[n], plan_.placements[n], objections[n]));
    }
    if (!held_.empty()) rounds_ = find_roundings(graph_, retyped);

    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    std::vector<Placement> placements = std::exchange(plan_.placements, {});
    for (size_t n = 0; n < nodes.size(); ++n) {
      if (retyped[n]) {
        emit_retyped(nodes[n], std::move(*retyped[n]), std::move(placements[n]));
      } else {
        emit_unchanged(std::move(nodes[n]), std::move(placements[n]));
      }
    }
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
    ValueId source = held == held_.end() ? id : held->second.value;
    if (held != held_.end() && rounds_[id] && wanted != dtype(id)) {
      source = as(id, dtype(id), target);
    }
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
    Node cast = make_node("Cast", {source}, 1, name);
    cast.outputs = {cached->second};
    set(cast, {"to", static_cast<int>(wanted)});
    complete(cast);
    infer_outputs(graph_, cast);
    Placement placement = place_extra(graph_, cast, request_, target);
    emit(std::move(cast), std::move(placement));
    return cached->second;
  }

  void emit_retyped(const Node& node, Node retyped, Placement placement) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent) continue;
      const bool follows = placement.target < 0 && held_.contains(input);
      const int target = follows ? held_.at(input).target : placement.target;
      retyped.inputs[i] = as(input, dtype(retyped.inputs[i]), target);
    }
    emit(std::move(retyped), std::move(placement));
  }

  /// Shapes and casts take their input in whichever dtype it is held.
  void read_held(Node& node, Placement& placement) {
    const ValueId input = node.inputs[0];
    const Held held = held_.at(input);
    if (node.op == "Shape" || node.op == "Size") node.inputs[0] = held.value;
    if (node.op != "Cast") return;
    Node changed = node;
    changed.inputs[0] = held.value;
    if (dtype(held.value) == dtype(node.outputs[0])) {
      changed.op = "Identity";
      changed.attributes.clear();
      changed.inputs[0] = as(input, dtype(held.value), held.target);
      complete(changed);
      placement = place_extra(graph_, changed, request_, held.target);
    } else {
      if (placement.role != Role::kernel || rounds_[input]) return;
      const bp_op* row = match(graph_, changed, request_.targets[placement.target], false).row;
      if (row == nullptr) return;
      placement.row = row;
    }
    node = std::move(changed);
  }

  void emit_unchanged(Node node, Placement placement) {
    if (held_.contains(node.input(0)) && placement.claim < 0) read_held(node, placement);
    for (const ValueId input : node.inputs) {
      if (held_.contains(input)) as(input, dtype(input), 0);
    }
    emit(std::move(node), std::move(placement));
  }

  /// The node on other dtypes, if its device takes that.
  std::optional<Node> try_dtype(const Node& node, Placement& placement, bp_dtypes from, DType to) {
    std::optional<Node> retyped = with_dtype(graph_, node, from, to);
    if (!retyped) return std::nullopt;
    for (size_t i = 0; to != DType::f32 && i < node.inputs.size(); ++i) {
      if (is_attention_mask(node, i)) retyped->inputs[i] = node.inputs[i];
    }
    const bp_op* row = match(graph_, *retyped, request_.targets[placement.target], false).row;
    if (row == nullptr) return std::nullopt;
    placement.row = row;
    if (to != DType::f32) {
      narrowed_ = true;
      if (placement.reason.empty()) placement.reason = "precision=" + precision_;
    } else if (placement.how == How::native) {
      placement.how = How::widened;
      placement.reason = "its input is f32 already";
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (retyped->outputs[i] == node.outputs[i]) continue;
      held_[node.outputs[i]] = {retyped->outputs[i], placement.target};
    }
    return retyped;
  }

  bool should_narrow(const Node& node) const {
    if (!narrow_ || node.def == nullptr || node.inputs.empty()) return false;
    if (node.op == "Attention") return held_dtype(node.inputs[0]) == narrow_;
    if (is_product(node)) return dtype(node.inputs[0]) == DType::f32;
    if (!node.def->is(kElementwise | kMovement | kSpatial) || node.op == "Cast") return false;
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

  /// A view takes its input in whichever dtype it is held.
  Node view_of_held(Node view) {
    const Held held = held_.at(view.inputs[0]);
    const ValueId declared = view.outputs[0];
    Value output = graph_[declared];
    output.facts.dtype = dtype(held.value);
    view.inputs[0] = held.value;
    view.outputs[0] = graph_.add_value(std::move(output.name), std::move(output.facts));
    held_[declared] = {view.outputs[0], held.target};
    return view;
  }

  /// The copy of the node that runs in its place, on other dtypes; nothing if it keeps its own.
  std::optional<Node> choose(const Node& node, Placement& placement, const char* objection) {
    if (placement.claim >= 0) return std::nullopt;
    if (placement.role == Role::view && held_.contains(node.inputs[0])) return view_of_held(node);
    if (placement.role != Role::kernel || placement.how == How::shape) return std::nullopt;
    if (placement.widened || joins_wide_region(node, placement.target)) {
      if (auto wide = try_dtype(node, placement, kHalves, DType::f32)) return wide;
    }
    if (!should_narrow(node)) return std::nullopt;
    if (objection == nullptr) return try_dtype(node, placement, bit(DType::f32), *narrow_);
    if (placement.reason.empty()) placement.reason = concat("not in ", precision_, ": ", objection);
    return std::nullopt;
  }

  GraphPlan& plan_;
  Graph& graph_;
  const PlanRequest& request_;
  std::string precision_;
  std::optional<DType> narrow_;
  std::map<ValueId, Held> held_;
  std::map<std::pair<ValueId, DType>, ValueId> casts_;
  std::vector<bool> rounds_;  ///< For a held value, whether its f32 readers get it rounded.
  bool narrowed_ = false;
};

}  // namespace

bool retype(GraphPlan& plan, const PlanRequest& request) { return Retyper(plan, request).run(); }

}  // namespace bp
