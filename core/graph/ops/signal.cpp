// Fourier transforms, windows and filter banks.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

Dim positive(const Inference& in, const Dim& number, const char* what) {
  in.require(number.highest() > 0, "{} is {}, and must be positive", what, number);
  return number;
}

Dim unique_bins(const Dim& length) { return floor_div(length, 2) + 1; }

/// The last dimension is 1 for a real signal and 2 for a complex one.
void check_signal(const Inference& in, const Dims& shape, bool needs_real) {
  const Dim& parts = shape.back();
  in.require(!parts.is_constant() || parts == 1 || (parts == 2 && !needs_real),
             "the signal has shape {}, whose last dimension must be {}", shape,
             needs_real ? "1, since the transform is one-sided" : "1 or 2");
}

void dft(Inference& in) {
  const bool to_half = in.flag("onesided") && !in.flag("inverse");
  const bool from_half = in.flag("onesided") && in.flag("inverse");
  Dims shape = in.shape_at_least(0, 2);
  check_signal(in, shape, to_half);
  if (from_half) in.same(shape.back(), 2, "the last dimension and that of a complex signal");
  const Dim number = in.has(2) ? in.scalar(2) : -2;
  if (number.is_constant()) {
    const size_t axis = in.axis(number.value(), shape.size());
    in.require(axis + 1 < shape.size(), "the last axis holds the parts of each number");
    const Dim natural = from_half ? (shape[axis] - 1) * 2 : shape[axis];
    const Dim length = in.has(1) ? in.scalar(1) : natural;
    // An empty signal has an empty transform.
    if (in.has(1) || in.flag("onesided")) positive(in, length, "the length");
    shape[axis] = to_half ? unique_bins(length) : length;
  } else {
    shape = unknown_shape(shape.size());
  }
  shape.back() = from_half ? 1 : 2;
  in.set(0, std::move(shape));
}

void stft(Inference& in) {
  const Dims& signal = in.shape(0, 3);
  if (in.flag("onesided") && signal[2] == 2) {
    fail_irregular(kComplexOneSided, "a one-sided transform needs a real signal");
  }
  check_signal(in, signal, in.flag("onesided"));
  const Dim step = positive(in, in.scalar(1), "frame_step");
  const Dim natural = in.has(2) ? in.shape(2, 1)[0] : signal[1];
  const Dim frame = positive(in, in.has(3) ? in.scalar(3) : natural, "the frame's length");
  in.expect(2, {frame});
  in.require(!always_less(signal[1], frame), "a frame of {} does not fit a signal of {}", frame,
             signal[1]);
  in.set(0, {signal[0], floor_div(signal[1] - frame, step) + 1,
             in.flag("onesided") ? unique_bins(frame) : frame, 2});
}

void window(Inference& in) {
  in.output().dtype = in.dtype_attribute("output_datatype");
  in.set(0, {in.scalar(0)});
}

void mel_weight_matrix(Inference& in) {
  in.output().dtype = in.dtype_attribute("output_datatype");
  for (const size_t i : {2, 3, 4}) in.expect_single(i);
  in.set(0, {unique_bins(positive(in, in.scalar(1), "dft_length")), in.scalar(0)});
}

constexpr const char* kWindow = "size:index! -> output:T; T=number";

constexpr Row kRows[] = {
    {"DFT", "input:T dft_length:index!? axis:i64!? -> output:T; T=float",
     "inverse:flag=0 onesided:flag=0", 0, dft},
    {"STFT", "signal:T frame_step:index! window:T? frame_length:index!? -> output:T; T=float",
     "onesided:flag=1", 0, stft},
    {"BlackmanWindow HannWindow", kWindow, "output_datatype:int=1 periodic:flag=1", 0, window},
    {"HammingWindow", kWindow,
     "alpha:float=0.54 beta:float=0.46 output_datatype:int=1 periodic:flag=1", 0, window},
    {"MelWeightMatrix",
     "num_mel_bins:T! dft_length:T! sample_rate:T lower_edge_hertz:U upper_edge_hertz:U -> "
     "output:V; T=index U=float V=number",
     "output_datatype:int=1", 0, mel_weight_matrix},
};

}  // namespace

std::span<const Row> signal_rows() { return kRows; }

}  // namespace bp::ops
