// STFT of a real signal, as a product of its overlapping frames with the windowed sinusoids.
#include <cmath>
#include <numbers>

#include "families.hpp"
#include "matmul/gemm.hpp"

namespace backplane::cpu {
namespace {

class Stft {
 public:
  static void check(bp::Call& call) {
    // The product grows with the square of a frame, where a fast transform would not.
    constexpr int64_t kLongestFrame = 2048;
    const bp::Value window = call.input(kWindow);
    if (call.input(kSignal).dim(2) != 1) bp::refuse("the signal may be complex");
    if (window && !window.is_constant()) bp::refuse("the window is not constant");
    const int64_t length = frame_length(call);
    if (length < 1 || length > kLongestFrame) bp::refuse("the frames are long, or vary in length");
  }

  explicit Stft(bp::Call& call) {
    const size_t length = frame_length(call);
    const size_t bins = call.get_int("onesided") != 0 ? (length / 2) + 1 : length;
    const auto* window = call.constant<float>(call.input(kWindow));
    std::vector<std::array<double, 2>> turns(length);
    for (size_t i = 0; i < length; ++i) {
      const double angle =
          -2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(length);
      turns[i] = {std::cos(angle), std::sin(angle)};
    }
    std::vector<float> basis;
    for (size_t i = 0; i < length; ++i) {
      for (size_t bin = 0; bin < bins; ++bin) {
        for (const double part : turns[i * bin % length])
          basis.push_back(part * (window ? window[i] : 1));
      }
    }
    std::string key = "stft " + std::to_string(length) + " " + std::to_string(bins);
    if (window != nullptr) key += " " + std::to_string(call.input(kWindow).raw().constant_id);
    basis_ =
        pack_floats(machine_of(call), Matrix::dense(basis.data(), DType::f32, length, 2 * bins),
                    Format::f32, key);
  }

  void run(bp::Call& call) const {
    const bp::Value x = call.input(kSignal);
    const bp::Value y = call.output(0);
    const size_t frames = y.dim(1);
    const size_t step = frames == 1 ? 0 : call.input_ints(kStep).at(0);
    for (int64_t i = 0; i < x.dim(0); ++i) {
      Product product{&basis_, {}};
      product.epilogue.y = y.data<float>() + (i * frames * basis_.columns);
      product.epilogue.stride = basis_.columns;
      const Rows rows{x.data<float>() + (i * x.dim(1)), frames, step * sizeof(float)};
      multiply(machine_of(call), rows, {&product, 1});
    }
  }

 private:
  enum Input : size_t { kSignal, kStep, kWindow, kLength };

  /// -1 if it is not known yet.
  static int64_t frame_length(const bp::Call& call) {
    if (call.input(kWindow)) return call.input(kWindow).dim(0);
    const bp::Value length = call.input(kLength);
    if (!length) return call.input(kSignal).dim(1);
    const void* data = call.constant(length);
    if (data == nullptr) return -1;
    return length.dtype() == DType::i32 ? *static_cast<const int32_t*>(data)
                                        : *static_cast<const int64_t*>(data);
  }

  Panels basis_;
};

}  // namespace

void declare_stft(bp::Plugin& plugin) { plugin.op<Stft>("STFT", {DType::f32}); }

}  // namespace backplane::cpu
