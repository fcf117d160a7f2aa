// Our own ways to convolve a channels-last image. kit/window.hpp defines place, tap and line.
#pragma once

#include <memory>

#include "base/window.hpp"
#include "conv/loops.hpp"
#include "conv/match.hpp"
#include "elementwise/loops.hpp"
#include "matmul/gemm.hpp"

namespace backplane::cpu {

constexpr size_t kProductsWorthAThread = size_t{1} << 17;

/// A layer's constants as `prepare` reads them, or if it does not pack, its operands in one run.
struct Filter {
  Filter(const bp::Call& call, const Convolution& layer);

  size_t group_inputs() const {
    return transposed ? weights.rows / groups : weights.columns / taps;
  }
  /// The key of one form of the weights.
  std::string key_with(const std::string& form) const {
    return key.empty() ? key : key + " " + form;
  }
  /// The weights, widened.
  std::vector<float> floats(const Machine& machine) const;
  /// Whether no weight is NaN or infinite, so that a product with zero can be added or left out.
  bool is_finite(const Machine& machine) const;

  /// [outputs][inputs of a group][taps], or as a ConvTranspose has them, until the call returns.
  Matrix weights;
  std::string key;  ///< Names the weights, for WeightCache::share. Empty if they change.
  bool transposed;
  size_t groups;
  size_t taps;
  DType x_dtype;
  DType y_dtype;
  DType residual_dtype;
  Activation activation;
  /// Whether x has codes whose zero is near the bottom of their range, as after a Relu.
  bool small_codes = false;
  // Each has an element for each output. The last two are empty for floats.
  std::vector<float> bias;
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  /// For a result of bytes. `scales` and `bias` are then in the units of its first rounding.
  Requantization requantization;
};

struct Operands {
  const void* x = nullptr;
  int32_t zero_point = 0;  ///< Of x.
  const void* residual = nullptr;
  void* y = nullptr;
  std::byte* scratch = nullptr;
};

/// Holds packed weights. Nothing in it depends on the size of the image.
class Method {
 public:
  Method() = default;
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;
  virtual ~Method() = default;

  virtual size_t scratch_bytes(const Window& window) const = 0;
  virtual void run(const Window& window, const Operands& operands) const = 0;
};

/// Gathers the pixels under the window as the rows of a matrix product.
class Im2col final : public Method {
 public:
  Im2col(const Machine& machine, const Filter& filter);

  size_t scratch_bytes(const Window& window) const override;
  void run(const Window& window, const Operands& operands) const override;
  /// For a layer of floats with a 1 by 1 window: `count` pixels, on the calling thread.
  void run_pixels(const Operands& operands, size_t count) const;

 private:
  struct Partition;

  Partition partition(const Window& window) const;
  size_t recoded_bytes(const Window& window) const;
  /// The part of a group's product from a column on, for the pixels from `place` on.
  Product product(const Operands& operands, const Panels& panels, size_t place,
                  size_t column) const;
  void run_part(const Window& window, const Operands& operands, const Partition& split, size_t part,
                std::byte* rows) const;

  const Machine& machine_;
  Filter filter_;
  std::vector<Panels> panels_;  ///< For each group.
  size_t width_;                ///< Of an element of a row, in bytes.
  bool recodes_;                ///< Whether x is first copied into the product's own integers.
};

/// Each channel has its own window. It is computed in f32, whatever the dtypes.
class Depthwise final : public Method {
 public:
  Depthwise(const Machine& machine, const Filter& filter);

  size_t scratch_bytes(const Window& window) const override;
  void run(const Window& window, const Operands& operands) const override;
  /// The places [first, last) of a line, on the calling thread. `y` gets the first of them.
  /// `spare` has room for them all as f32.
  void run_line(const Window& window, const ImageRows& x, size_t line, size_t first, size_t last,
                void* y, float* spare) const;

 private:
  /// Whether codes go in and out of the loop itself, with no floats in memory.
  bool stays_coded(const Window& window) const;
  size_t worker_floats(const Window& window) const;
  /// Widens some pixels of a row of the batch into the ring.
  void stage(const Window& window, const Operands& operands, size_t row, WindowAxis::Range pixels,
             float* ring) const;
  void run_places(const Window& window, const Operands& operands, size_t place, size_t end,
                  float* scratch) const;

  const Machine& machine_;
  Filter filter_;
  Loop widen_ = nullptr;        ///< Null for f32.
  std::vector<float> weights_;  ///< [taps][channels]
};

/// Winograd's minimal filtering, for f32, and for codes where there is no VNNI. Null where it would
/// not be quicker. The window has -1 for sizes that are not known yet.
std::unique_ptr<Method> make_winograd(const Machine& machine, const Filter& filter,
                                      const Window& window);

/// For f32 in groups of a few outputs each, transposed or not. Null for any other layer.
std::unique_ptr<Method> make_narrow_groups(const Machine& machine, const Filter& filter);

/// For a ConvTranspose of f32 with no residual, as an ordinary convolution. Null unless it has one
/// group, finite weights, and a dense window of whole strides.
std::unique_ptr<Method> make_subpixel(const Machine& machine, const Filter& filter,
                                      const Window& window);

/// For any ConvTranspose of f32 with no residual.
std::unique_ptr<Method> make_col2im(const Machine& machine, const Filter& filter);

}  // namespace backplane::cpu
