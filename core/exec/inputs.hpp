// Checking a run's inputs against the model.
#pragma once

#include <unordered_map>

#include "device/runtime.hpp"
#include "device/tensor.hpp"
#include "exec/fixed_dims.hpp"
#include "graph/model.hpp"

namespace bp {

/// A run numbers the model's inputs, its optional inputs and its unused ones, as one list.
size_t num_input_ports(const Model& model);
const Port& input_port(const Model& model, size_t index);

/// Finds ports by name. The model must outlive it.
class PortNames {
 public:
  explicit PortNames(const Model& model);

  /// Both give the port's number, and throw if there is none.
  size_t input(std::string_view name) const;
  size_t output(std::string_view name) const;

 private:
  const Model& model_;
  std::unordered_map<std::string_view, size_t> inputs_;
  std::unordered_map<std::string_view, size_t> outputs_;
};

/// Throws unless the tensor is on a device of the runtime, with the declared dtype and shape. An
/// input that is declared a scalar may have any shape.
void check_input(const Port& port, const Tensor& tensor, const Runtime& runtime);
/// The same for each input. Only optional ones may be null.
void check_inputs(const Model& model, std::span<const Tensor* const> inputs,
                  const Runtime& runtime);

/// Two dimensions that the model gives one name, and a run gives two sizes.
struct DimClash {
  struct Place {
    const Port* input;
    size_t axis;
    int64_t extent;
  };
  Place first;
  Place second;

  std::string describe() const;
};

/// How a plan departs from the rule that input dimensions with one name are equal.
struct Untied {
  /// The inputs and axes that are 1, where the other dimensions of their name agree on another
  /// size.
  std::vector<std::pair<size_t, size_t>> ones;
  std::vector<std::string> names;  ///< Each dimension with one of these has a size of its own.
  bool all = false;                ///< So has every dimension.

  bool operator==(const Untied&) const = default;
};

/// The input dimensions that a plan takes to be equal. The model must outlive it.
class DimTies {
 public:
  explicit DimTies(const Model& model);

  /// `inputs` are those of the model's graph, and have passed check_inputs.
  std::optional<DimClash> find_clash(std::span<const Tensor* const> inputs) const;
  /// The least change that makes a plan fit such inputs.
  Untied untie(std::span<const Tensor* const> inputs) const;

 private:
  struct Axis {
    size_t input;
    size_t axis;
  };

  const Model& model_;
  std::vector<std::pair<Axis, Axis>> ties_;
};

/// Each tie that a plan keeps lets more be fused, but inputs can break ties in very many ways. So
/// only the first few ways get plans of their own.
class Unties {
 public:
  Untied choose(const DimTies& ties, std::span<const Tensor* const> inputs);

 private:
  std::vector<Untied> seen_;
};

/// How a run's inputs differ from what a program's first plan takes.
struct Variant {
  std::vector<size_t> fed;  ///< Rising indices into Model::optional_inputs.
  /// The inputs of the graph that are declared scalars but are not, and their ranks.
  std::vector<std::pair<size_t, size_t>> ranks;
  Untied untied;
  bool as_written = false;  ///< The shapes fit the file's nodes, but not an op made from several.
  size_t combination = 0;   ///< Of the sizes of FixedDims.

  bool operator==(const Variant&) const = default;
};

/// Whether the model's own nodes take the shapes of these inputs of its graph.
bool fits_as_written(const Model& model, std::span<const Tensor* const> inputs);

/// The model as such runs need it. Adds what differs to `notes`, for the plan's report.
std::shared_ptr<const Model> variant_model(const Model& model, const Variant& variant,
                                           const FixedDims& dims, std::vector<std::string>& notes);

/// Throws for a tensor on a device of another runtime.
void check_owned(const Tensor& tensor, const Runtime& runtime, std::string_view name);

}  // namespace bp
