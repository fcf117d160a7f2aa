#include "exec/fixed_dims.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "exec/inputs.hpp"

namespace bp {
namespace {

[[noreturn]] void no_dimension(const Model& model, const std::string& name) {
  std::set<std::string> known;
  for (size_t port = 0; port < num_input_ports(model); ++port) {
    const std::vector<std::string>& names = input_port(model, port).dim_names;
    known.insert(names.begin(), names.end());
  }
  known.erase("");
  const std::vector<std::string> names(known.begin(), known.end());
  fail(BP_INVALID, "cannot fix the dimension ", quote(name), ": no input of the model has it. ",
       names.empty() ? "None has a named dimension"
                     : "The nearest is " + quote(nearest(name, names)));
}

std::string setting(const std::string& name, std::span<const int64_t> sizes) {
  std::string text = concat(kDimPrefix, printable(name));
  for (size_t i = 0; i < sizes.size(); ++i) text += concat(i == 0 ? "=" : ",", sizes[i]);
  return text;
}

}  // namespace

FixedDims::FixedDims(const Model& model, const Options& options) {
  for (DimOption& option : read_dim_options(options)) {
    Fixed& dim = dims_.emplace_back(Fixed{std::move(option), {}});
    for (size_t port = 0; port < num_input_ports(model); ++port) {
      const Port& input = input_port(model, port);
      for (size_t axis = 0; axis < input.dim_names.size(); ++axis) {
        if (input.dim_names[axis] == dim.name) dim.axes.push_back({&input, port, axis});
      }
    }
    if (dim.axes.empty()) no_dimension(model, dim.name);
  }
}

size_t FixedDims::combinations() const {
  size_t count = 1;
  for (const Fixed& dim : dims_) count *= dim.sizes.size();
  return count;
}

std::span<const int64_t> FixedDims::sizes(std::string_view name) const {
  const auto found = std::ranges::find(dims_, name, &Fixed::name);
  if (found == dims_.end()) return {};
  return found->sizes;
}

size_t FixedDims::choose(const Fixed& dim, std::span<const Tensor* const> inputs) {
  std::optional<DimClash::Place> first;
  for (const auto& [input, port, axis] : dim.axes) {
    if (inputs[port] == nullptr) continue;
    const DimClash::Place place{input, axis, inputs[port]->shape[axis]};
    if (std::ranges::count(dim.sizes, place.extent) == 0) {
      fail(BP_INVALID, "the dimension ", quote(dim.name), " is ", place.extent, " in input ",
           quote(input->name), ", but the program was made with ", setting(dim.name, dim.sizes));
    }
    if (!first) first = place;
    if (first->extent == place.extent) continue;
    fail(BP_INVALID, DimClash{*first, place}.describe(), ", and ", setting(dim.name, dim.sizes),
         " allows one size in a run");
  }
  return first ? std::ranges::find(dim.sizes, first->extent) - dim.sizes.begin() : 0;
}

size_t FixedDims::choose(std::span<const Tensor* const> inputs) const {
  size_t combination = 0;
  size_t stride = 1;
  for (const Fixed& dim : dims_) {
    combination += stride * choose(dim, inputs);
    stride *= dim.sizes.size();
  }
  return combination;
}

void FixedDims::apply(size_t combination, Model& model, std::vector<std::string>& notes) const {
  std::vector<std::string> settings;
  for (const Fixed& dim : dims_) {
    const int64_t size = dim.sizes[combination % dim.sizes.size()];
    combination /= dim.sizes.size();
    settings.push_back(setting(dim.name, {&size, 1}));
    // By name, since feeding optional inputs renumbers them.
    for (size_t i = 0; i < model.inputs.size(); ++i) {
      Port& input = model.inputs[i];
      std::optional<Dims>& known = model.graph[model.graph.inputs[i]].facts.shape;
      for (size_t axis = 0; known && axis < input.dim_names.size(); ++axis) {
        if (input.dim_names[axis] == dim.name) known->at(axis) = input.shape->at(axis) = size;
      }
    }
  }
  if (combinations() == 1) return;
  notes.push_back(concat("this plan is for ", join(settings), ", one of ", combinations(),
                         " combinations of sizes"));
}

}  // namespace bp
