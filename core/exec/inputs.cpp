#include "exec/inputs.hpp"

#include <algorithm>

#include "base/error.hpp"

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
  return !port.shape ||
         std::ranges::equal(*port.shape, tensor.shape,
                            [](int64_t want, int64_t have) { return want < 0 || want == have; });
}

}  // namespace

size_t find_port(std::span<const Port> ports, std::string_view name, const char* kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return static_cast<size_t>(found - ports.begin());
  constexpr size_t kShown = 8;
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(quote(port.name));
  fail(BP_INVALID, "the model has no ", kind, " ", quote(name), ". It has ",
       names.empty() ? "none" : join(names, kShown));
}

void check_owned(const Tensor& tensor, const Runtime& runtime, std::string_view name) {
  const DevicePtr& device = tensor.buffer->device();
  if (device && !runtime.owns(*device)) {
    fail(BP_INVALID, quote(name), " is on ", device->name(),
         " of another runtime, which is outside this one's view");
  }
}

void check_inputs(const Model& model, std::span<const Tensor* const> inputs,
                  const Runtime& runtime) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    if (inputs[i] == nullptr) {
      missing.push_back(concat(quote(port.name), " (", declared(port), ")"));
      continue;
    }
    const Tensor& tensor = *inputs[i];
    check_owned(tensor, runtime, port.name);
    if (tensor.dtype == port.dtype && fits(port, tensor)) continue;
    fail(BP_INVALID, "input ", quote(port.name), " has the wrong ",
         tensor.dtype == port.dtype ? "shape" : "dtype", ": it is ", tensor.dtype, tensor.shape,
         ", and the model takes ", declared(port));
  }
  if (!missing.empty())
    fail(BP_INVALID, missing.size() == 1 ? "missing input: " : "missing inputs: ", join(missing));
}

std::optional<DimClash> find_dim_clash(const Model& model, std::span<const Tensor* const> inputs) {
  struct Seen {
    const Dim* dim;
    DimClash::Place place;
  };
  thread_local std::vector<Seen> seen;
  seen.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<Dims>& dims = model.graph[model.graph.inputs[i]].facts.shape;
    for (size_t axis = 0; dims && axis < dims->size(); ++axis) {
      const Dim& dim = (*dims)[axis];
      if (dim.is_constant() || model.inputs[i].dim_names[axis].empty()) continue;
      const DimClash::Place place{&model.inputs[i], axis, inputs[i]->shape[axis]};
      const auto first =
          std::ranges::find_if(seen, [&](const Seen& other) { return *other.dim == dim; });
      if (first == seen.end()) {
        seen.push_back({&dim, place});
      } else if (first->place.extent != place.extent) {
        return DimClash{first->place, place};
      }
    }
  }
  return std::nullopt;
}

std::string DimClash::describe() const {
  return concat("the dimension ", quote(first.input->dim_names[first.axis]), " is ", second.extent,
                " in input ", quote(second.input->name), ", but ", first.extent, " in ",
                quote(first.input->name));
}

std::shared_ptr<const Model> untie_dims(const Model& model) {
  auto untied = std::make_shared<Model>(model);
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    std::optional<Dims>& dims = untied->graph[model.graph.inputs[i]].facts.shape;
    for (size_t axis = 0; dims && axis < dims->size(); ++axis) {
      Dim& dim = (*dims)[axis];
      if (!dim.is_constant()) dim = Dim::symbol(printable(model.inputs[i].dim_names[axis]));
    }
  }
  return untied;
}

}  // namespace bp
