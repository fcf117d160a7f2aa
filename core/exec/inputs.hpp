// Checking a run's inputs against the model.
#pragma once

#include "device/runtime.hpp"
#include "device/tensor.hpp"
#include "graph/model.hpp"

namespace bp {

/// The index of the named port. `kind` is "input" or "output", for the error if there is none.
size_t find_port(std::span<const Port> ports, std::string_view name, const char* kind);

/// Throws unless each input is there, on a device of the runtime, with the declared dtype and
/// shape.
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

/// A plan takes dimensions with one name to be equal. `inputs` have passed check_inputs.
std::optional<DimClash> find_dim_clash(const Model& model, std::span<const Tensor* const> inputs);
/// The model with a symbol of its own for every dimension that may vary.
std::shared_ptr<const Model> untie_dims(const Model& model);

/// Throws for a tensor on a device of another runtime.
void check_owned(const Tensor& tensor, const Runtime& runtime, std::string_view name);

}  // namespace bp
