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

/// Throws for a tensor on a device of another runtime.
void check_owned(const Tensor& tensor, const Runtime& runtime, std::string_view name);

}  // namespace bp
