// The input dimensions that the options fix, each to one size or to one of a few.
#pragma once

#include "base/dim_options.hpp"
#include "device/tensor.hpp"
#include "graph/model.hpp"

namespace bp {

/// Combinations of the sizes go by number, and 0 has the first size of each dimension.
class FixedDims {
 public:
  /// Throws for a name that no input has. The model must outlive it.
  FixedDims(const Model& model, const Options& options);

  bool empty() const { return dims_.empty(); }
  size_t combinations() const;
  /// Empty for a dimension that is free.
  std::span<const int64_t> sizes(std::string_view name) const;
  /// The combination that a run has. `inputs` are by port, and have passed check_inputs. Throws if
  /// it is not on offer.
  size_t choose(std::span<const Tensor* const> inputs) const;
  /// Gives a copy of the model those sizes, and says which in `notes`.
  void apply(size_t combination, Model& model, std::vector<std::string>& notes) const;

 private:
  struct Axis {
    const Port* input;
    size_t port;
    size_t axis;
  };
  struct Fixed : DimOption {
    std::vector<Axis> axes;
  };

  static size_t choose(const Fixed& dim, std::span<const Tensor* const> inputs);

  std::vector<Fixed> dims_;
};

}  // namespace bp
