#include "exec/inputs.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "graph/infer.hpp"
#include "graph/irregular.hpp"

namespace bp {
namespace {

std::string declared(const Port& port) {
  std::vector<std::string> dims;
  for (size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
    const int64_t extent = (*port.shape)[axis];
    const std::string& name = port.dim_names[axis];
    dims.push_back(extent >= 0 ? concat(extent) : printable(name.empty() ? "?" : name));
  }
  return port.shape ? concat(port.dtype, "[", join(dims), "]") : concat(port.dtype);
}

bool fits(const Port& port, const Tensor& tensor) {
  return !port.shape || port.shape->empty() ||
         std::ranges::equal(*port.shape, tensor.shape,
                            [](int64_t want, int64_t have) { return want < 0 || want == have; });
}

[[noreturn]] void no_port(const char* kind, std::string_view name, std::span<const Port> ports,
                          std::span<const Port> optional) {
  const auto list = [](std::span<const Port> all) {
    constexpr size_t kShown = 8;
    std::vector<std::string> names;
    for (const Port& port : all) names.push_back(quote(port.name));
    return names.empty() ? "none" : join(names, kShown);
  };
  fail(BP_INVALID, "the model has no ", kind, " ", quote(name), ". It has ", list(ports),
       optional.empty() ? "" : ", and with defaults, " + list(optional));
}

void untie_dims(Model& model, const Untied& untied, std::vector<std::string>& notes) {
  constexpr size_t kShown = 4;
  const auto dims_of = [&](size_t i) -> auto& {
    return model.graph[model.graph.inputs[i]].facts.shape;
  };
  std::vector<std::string> ones;
  for (const auto& [input, axis] : untied.ones) {
    (*dims_of(input))[axis] = 1;
    ones.push_back(quote(model.inputs[input].name));
  }
  if (!ones.empty()) {
    notes.push_back(concat("this plan is for runs in which a dimension of ", join(ones, kShown),
                           " is 1, and others with its name are not"));
  }
  if (!untied.all && untied.names.empty()) return;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    for (size_t axis = 0; dims_of(i) && axis < dims_of(i)->size(); ++axis) {
      Dim& dim = (*dims_of(i))[axis];
      const std::string& name = model.inputs[i].dim_names[axis];
      if (!dim.is_constant() && (untied.all || std::ranges::binary_search(untied.names, name)))
        dim = Dim::symbol(printable(name));
    }
  }
  notes.emplace_back(
      "input dimensions with one name differed in size, so this plan does not take them to be "
      "equal");
}

void set_rank(Model& model, size_t input, size_t rank) {
  model.inputs[input].shape = Shape(rank, -1);
  model.inputs[input].dim_names.resize(rank);
  for (Dim& dim : model.graph[model.graph.inputs[input]].facts.shape.emplace(rank))
    dim = Dim::symbol();
}

}  // namespace

size_t num_input_ports(const Model& model) {
  return model.inputs.size() + model.optional_inputs.size() + model.unused_inputs.size();
}

const Port& input_port(const Model& model, size_t index) {
  const size_t required = model.inputs.size();
  const size_t used = required + model.optional_inputs.size();
  if (index >= used) return model.unused_inputs[index - used];
  return index < required ? model.inputs[index] : model.optional_inputs[index - required];
}

PortNames::PortNames(const Model& model) : model_(model) {
  for (size_t i = 0; i < num_input_ports(model); ++i) inputs_.emplace(input_port(model, i).name, i);
  for (size_t i = 0; i < model.outputs.size(); ++i) outputs_.emplace(model.outputs[i].name, i);
}

size_t PortNames::input(std::string_view name) const {
  const auto found = inputs_.find(name);
  if (found == inputs_.end()) no_port("input", name, model_.inputs, model_.optional_inputs);
  return found->second;
}

size_t PortNames::output(std::string_view name) const {
  const auto found = outputs_.find(name);
  if (found == outputs_.end()) no_port("output", name, model_.outputs, {});
  return found->second;
}

void check_owned(const Tensor& tensor, const Runtime& runtime, std::string_view name) {
  const DevicePtr& device = tensor.buffer->device();
  if (device && !runtime.owns(*device)) {
    fail(BP_INVALID, quote(name), " is on ", device->name(),
         " of another runtime, which is outside this one's view");
  }
}

void check_input(const Port& port, const Tensor& tensor, const Runtime& runtime) {
  check_owned(tensor, runtime, port.name);
  if (tensor.dtype == port.dtype && fits(port, tensor)) return;
  fail(BP_INVALID, "input ", quote(port.name), " has the wrong ",
       tensor.dtype == port.dtype ? "shape" : "dtype", ": it is ", tensor.dtype, tensor.shape,
       ", and the model takes ", declared(port));
}

void check_inputs(const Model& model, std::span<const Tensor* const> inputs,
                  const Runtime& runtime) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = input_port(model, i);
    if (inputs[i] != nullptr) {
      check_input(port, *inputs[i], runtime);
    } else if (i < model.inputs.size()) {
      missing.push_back(concat(quote(port.name), " (", declared(port), ")"));
    }
  }
  if (!missing.empty())
    fail(BP_INVALID, missing.size() == 1 ? "missing input: " : "missing inputs: ", join(missing));
}

DimTies::DimTies(const Model& model) : model_(model) {
  const auto shape = [&](size_t input) -> const std::optional<Dims>& {
    return model.graph[model.graph.inputs[input]].facts.shape;
  };
  std::unordered_map<std::string_view, Axis> firsts;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    for (size_t axis = 0; shape(i) && axis < shape(i)->size(); ++axis) {
      const Dim& dim = (*shape(i))[axis];
      if (dim.is_constant() || model.inputs[i].dim_names[axis].empty()) continue;
      const Axis place{i, axis};
      const auto [found, is_new] = firsts.try_emplace(model.inputs[i].dim_names[axis], place);
      const Axis first = found->second;
      if (!is_new && (*shape(first.input))[first.axis] == dim) ties_.emplace_back(first, place);
    }
  }
}

std::optional<DimClash> DimTies::find_clash(std::span<const Tensor* const> inputs) const {
  const auto place = [&](const Axis& at) {
    return DimClash::Place{&model_.inputs[at.input], at.axis, inputs[at.input]->shape[at.axis]};
  };
  for (const auto& [first, second] : ties_) {
    if (place(first).extent != place(second).extent) return DimClash{place(first), place(second)};
  }
  return std::nullopt;
}

Untied DimTies::untie(std::span<const Tensor* const> inputs) const {
  const auto extent = [&](const Axis& at) { return inputs[at.input]->shape[at.axis]; };
  std::map<std::string_view, std::vector<Axis>> groups;
  for (const auto& [first, second] : ties_) {
    std::vector<Axis>& group = groups[model_.inputs[first.input].dim_names[first.axis]];
    if (group.empty()) group.push_back(first);
    group.push_back(second);
  }
  Untied result;
  for (const auto& [name, group] : groups) {
    std::set<int64_t> sizes;
    for (const Axis& at : group) sizes.insert(extent(at));
    if (sizes.size() == 1) continue;
    if (sizes.size() > 2 || !sizes.contains(1)) {
      result.names.emplace_back(name);
      continue;
    }
    for (const Axis& at : group) {
      if (extent(at) == 1) result.ones.emplace_back(at.input, at.axis);
    }
  }
  return result;
}

Untied Unties::choose(const DimTies& ties, std::span<const Tensor* const> inputs) {
  constexpr size_t kMostWays = 3;
  Untied least = ties.untie(inputs);
  if (std::ranges::count(seen_, least) > 0) return least;
  if (seen_.size() == kMostWays) return {{}, {}, true};
  return seen_.emplace_back(std::move(least));
}

std::string DimClash::describe() const {
  return concat("the dimension ", quote(first.input->dim_names[first.axis]), " is ", second.extent,
                " in input ", quote(second.input->name), ", but ", first.extent, " in ",
                quote(first.input->name));
}

bool fits_as_written(const Model& model, std::span<const Tensor* const> inputs) {
  Graph graph = model.graph;
  for (size_t i = 0; i < inputs.size(); ++i) {
    graph[graph.inputs[i]].facts = tensor_facts(inputs[i]->dtype, inputs[i]->shape);
  }
  try {
    infer_graph(graph);
    return true;
  } catch (const Irregular&) {
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::shared_ptr<const Model> variant_model(const Model& model, const Variant& variant,
                                           const FixedDims& dims, std::vector<std::string>& notes) {
  constexpr size_t kShown = 4;
  auto result =
      std::make_shared<Model>(variant.fed.empty() ? model : with_fed_inputs(model, variant.fed));
  dims.apply(variant.combination, *result, notes);
  std::vector<std::string> fed;
  for (const size_t index : variant.fed) fed.push_back(quote(model.optional_inputs[index].name));
  if (!fed.empty()) notes.push_back("this plan is for runs that feed " + join(fed, kShown));
  for (const auto& [input, rank] : variant.ranks) {
    set_rank(*result, input, rank);
    notes.push_back(concat("input ", quote(result->inputs[input].name),
                           " is declared a scalar, and this plan gives it the rank ", rank));
  }
  untie_dims(*result, variant.untied, notes);
  if (variant.as_written) {
    notes.emplace_back(
        "an op made from several nodes did not take a run's shapes, so this plan has no rewrites");
  }
  return result;
}

}  // namespace bp
