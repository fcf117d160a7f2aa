// Cast, BitCast and linear quantisation.
#include "reference/ops/conversion.hpp"

#include <cmath>

#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {

Quantizer::Quantizer(DType dtype) : low_(lowest(dtype)), high_(highest(dtype)) {}

double Quantizer::operator()(double scaled, double zero_point) const {
  return smaller(larger(std::nearbyint(scaled) + zero_point, low_), high_);
}

namespace {

/// Whether to clamp before storing: `saturate` applies to the 8-bit floats only.
bool saturates(const Task& task) {
  const DType dtype = task.output(0).dtype();
  return task.flag("saturate") && bits(dtype) == 8 && !is_integer(dtype);
}

void saturate(DType dtype, Reals& values) {
  const double low = lowest(dtype);
  const double high = highest(dtype);
  for (double& value : values) value = smaller(larger(value, low), high);
}

double round_to_power_of_two(double value, std::string_view mode) {
  if (!std::isfinite(value) || value == 0) return std::fabs(value);
  int exponent = 0;
  const double fraction = std::frexp(std::fabs(value), &exponent);
  const bool up = mode == "nearest" ? fraction >= 0.75 : mode == "up" && fraction > 0.5;
  return std::ldexp(up ? 1 : 0.5, exponent);
}

/// ONNX leaves a real that is out of range undefined. For packed integers its evaluator gives 0.
void zero_what_overflows(DType dtype, Reals& values) {
  const double low = lowest(dtype);
  const double high = highest(dtype);
  for (double& value : values) value = value <= low - 1 || value >= high + 1 ? 0 : value;
}

void cast(const Task& task) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  const std::string_view round_mode = task.get_string("round_mode", "up");
  task.for_ranges(count(y), 1, [&](Index begin, Index end) {
    const Index size = end - begin;
    // By way of a double, an i64 would be rounded twice on its way to f32.
    if (is_integer(x.dtype()) &&
        (is_integer(y.dtype()) || (x.dtype() == DType::i64 && y.dtype() == DType::f32))) {
      Ints values(size);
      load(x, begin, size, values.data());
      return store(y, begin, size, values.data());
    }
    Reals values(size);
    load(x, begin, size, values.data());
    if (y.dtype() == DType::f8e8m0) {
      for (double& value : values) value = round_to_power_of_two(value, round_mode);
    }
    if (is_integer(y.dtype()) && bits(y.dtype()) < 8) zero_what_overflows(y.dtype(), values);
    if (saturates(task)) saturate(y.dtype(), values);
    store(y, begin, size, values.data());
  });
}

void bit_cast(const Task& task) {
  move_elements(task.output(0), 0, task.input(0), 0, count(task.output(0)));
}

/// The scales and zero points of QuantizeLinear or DequantizeLinear: one for the tensor, one for
/// each position along an axis, or one for each block along it.
class Scales {
 public:
  explicit Scales(const Task& task)
      : scales_(reals(task.input(1))),
        zeros_(reals_or(task.input(2), count(task.input(1)), 0)),
        block_(task.get_int("block_size")) {
    if (zeros_.size() == 1) zeros_.resize(scales_.size(), double{zeros_[0]});
    if (zeros_.size() != scales_.size()) invalid("the scale and the zero point differ in size");
    if (scales_.size() == 1) return;
    const Lanes lanes(task.input(0), task.axis());
    length_ = lanes.length;
    inner_ = lanes.step;
    blocks_ = block_ > 0 ? (length_ - 1) / block_ + 1 : 0;
    const Index needed = block_ > 0 ? lanes.count() * blocks_ : length_;
    if (count(task.input(1)) != needed) invalid("the scale's shape does not fit the input's");
  }

  /// Replaces each element from `first` on with `change(element, scale, zero point)`.
  template <class Change>
  void apply(Index first, Reals& values, const Change& change) const {
    Index inner = first % inner_;
    Index line = first / inner_;
    Index base = line_base(line);
    for (double& value : values) {
      const Index at = blocks_ > 0 ? base + inner : base;
      value = change(value, scales_[at], zeros_[at]);
      if (++inner < inner_) continue;
      inner = 0;
      base = line_base(++line);
    }
  }

 private:
  Index line_base(Index line) const {
    const Index along = line % length_;
    return blocks_ > 0 ? (line / length_ * blocks_ + along / block_) * inner_ : along;
  }

  Reals scales_;
  Reals zeros_;
  Index block_;
  Index blocks_ = 0;
  Index length_ = 1;
  Index inner_ = INT64_MAX;
};

/// The dtype that QuantizeLinear divides in.
DType division_dtype(const Task& task) {
  if (task.flag("precision")) return static_cast<DType>(task.get_int("precision"));
  const DType dtype = task.input(1).dtype();
  return dtype == DType::f8e8m0 ? DType::f32 : dtype;
}

void quantize_linear(const Task& task) {
  const Value y = task.output(0);
  const Scales scales(task);
  const Quantizer quantize(y.dtype());
  const DType precision = division_dtype(task);
  const bool to_integer = is_integer(y.dtype());
  task.for_ranges(count(y), 1, [&](Index begin, Index end) {
    Reals values(end - begin);
    load(task.input(0), begin, end - begin, values.data());
    scales.apply(begin, values, [&](double x, double scale, double zero) {
      const double scaled =
          round_to(precision, round_to(precision, x) / round_to(precision, scale));
      if (to_integer) return quantize(scaled, zero);
      return task.input(2) ? scaled + zero : scaled;
    });
    if (saturates(task)) saturate(y.dtype(), values);
    store(y, begin, end - begin, values.data());
  });
}

void dequantize_linear(const Task& task) {
  const Scales scales(task);
  task.for_ranges(count(task.output(0)), 1, [&](Index begin, Index end) {
    Reals values(end - begin);
    load(task.input(0), begin, end - begin, values.data());
    scales.apply(begin, values,
                 [](double x, double scale, double zero) { return (x - zero) * scale; });
    store(task.output(0), begin, end - begin, values.data());
  });
}

/// In f32 throughout, as the op defines it: a wider type would round some ties the other way.
void dynamic_quantize_linear(const Task& task) {
  const Value x = task.input(0);
  float low = 0;
  float high = 0;
  for_pieces<double>(count(x), [&](Index first, Reals& piece) {
    load(x, first, std::ssize(piece), piece.data());
    for (const double value : piece) {
      if (value < low) low = static_cast<float>(value);
      if (value > high) high = static_cast<float>(value);
    }
  });
  const float scale = high == low ? 1 : (high - low) / UINT8_MAX;
  const Quantizer quantize(DType::u8);
  const double zero = quantize(-low / scale, 0);
  for_pieces<double>(count(x), [&](Index first, Reals& piece) {
    load(x, first, std::ssize(piece), piece.data());
    for (double& value : piece) value = quantize(static_cast<float>(value) / scale, zero);
    store(task.output(0), first, std::ssize(piece), piece.data());
  });
  write(task.output(1), Reals{scale});
  write(task.output(2), Reals{zero});
}

}  // namespace

void add_conversion(Kernels& kernels) {
  kernels.add("BitCast", bit_cast);
  kernels.add("Cast", cast);
  kernels.add("DequantizeLinear", dequantize_linear);
  kernels.add("DynamicQuantizeLinear", dynamic_quantize_linear);
  kernels.add("QuantizeLinear", quantize_linear);
}

}  // namespace reference
