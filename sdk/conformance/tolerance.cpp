#include "tolerance.hpp"

#include <cfloat>
#include <cmath>
#include <cstring>

#include "tooling/elements.hpp"

namespace backplane::conformance {
namespace {

// In units of the epsilon of the arithmetic, which is f32's unless the data is f64. The first two
// are OpenCL's bounds for division and for erf and pow, the loosest of the common APIs.
constexpr double kRoundedUnits = 3;
constexpr double kApproximateUnits = 16;
// The rounding errors of a sum add up like a random walk, so with the root of its length. These
// leave room for Winograd's transforms, and still catch arithmetic in TF32 or f16.
constexpr double kSummedUnits = 32;
constexpr double kUnitsPerRootOfTerms = 8;
// A chain's values stay small and its ops well conditioned, so errors grow only a little.
constexpr double kChainedUnits = 1024;
constexpr double kChainedGrowth = 8;
/// Over twice the largest error seen when factors are rounded to 127 steps on each side of zero.
constexpr double kByteInputError = 1.0 / 64;
// Rounding twice changes up to a quarter of the codes. Truncating changes half.
constexpr double kMostCodesOff = 0.4;
constexpr size_t kFewestCodesCounted = 200;

/// An element may be off by `absolute + relative * |expected|`.
struct Bound {
  double absolute = 0;
  double relative = 0;
};

double largest_finite(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
  }
  return largest;
}

Bound bound(DType dtype, const std::vector<double>& expected, const Tolerance& tolerance) {
  if (!is_float(dtype) && tolerance.accuracy == Accuracy::quantized) {
    return {static_cast<double>(tolerance.quantizers), 0};
  }
  if (!is_float(dtype)) return {tolerance.accuracy == Accuracy::requantized ? 1.0 : 0.0, 0};
  const DType operands = tolerance.operands;
  const bool narrow_operands = operands == DType::f16 || operands == DType::bf16;
  // Each node may round its result once more, to the dtype in which it is stored.
  const double stored = std::max(epsilon(dtype), narrow_operands ? epsilon(operands) : 0) *
                        static_cast<double>(tolerance.nodes);
  const double unit = dtype == DType::f64 ? DBL_EPSILON : FLT_EPSILON;
  switch (tolerance.accuracy) {
    case Accuracy::exact: return {};
    case Accuracy::rounded: {
      // Devices may flush f32's subnormals to zero. f16's are one step apart.
      const double tiny = dtype == DType::f16 ? 0x1p-24 : FLT_MIN;
      return {tiny, (kRoundedUnits * unit) + stored};
    }
    case Accuracy::approximate: {
      // Formulas such as 1 + erf(x) cancel, so near zero the error is relative to 1.
      const double error = (kApproximateUnits * unit) + stored;
      return {error, error};
    }
    case Accuracy::chained: {
      const double error = (kChainedUnits * unit) + (kChainedGrowth * stored);
      return {error * std::max(1.0, largest_finite(expected)), 0};
    }
    case Accuracy::byte_inputs:
      return {(kByteInputError + stored) * largest_finite(expected), stored};
    default: {
      // Terms cancel too, so the error is relative to the largest result.
      const double units = kSummedUnits + (kUnitsPerRootOfTerms * std::sqrt(tolerance.terms));
      return {((units * unit) + stored) * largest_finite(expected), stored};
    }
  }
}

std::string position_text(size_t index, const Shape& shape) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    position[axis] = static_cast<int64_t>(index % shape[axis]);
  }
  return bp::concat(position);
}

/// The option `guard` fills outputs with set bits before a kernel runs.
bool is_poison(const Tensor& tensor, size_t index) {
  const size_t width = tensor.bytes() / tensor.size();
  const auto* first = static_cast<const unsigned char*>(tensor.data()) + (index * width);
  return width > 0 && std::all_of(first, first + width, [](int byte) { return byte == 0xFF; });
}

}  // namespace

std::string mismatch(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return "it is " + type_text(actual) + ", not " + type_text(expected);
  }
  if (actual.bytes() == 0 || std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0) {
    return "";
  }
  const std::vector<double> got = elements(actual);
  const std::vector<double> wanted = elements(expected);
  const Bound limit = bound(expected.dtype(), wanted, tolerance);
  const auto allowed = [&](size_t i) {
    return std::isfinite(wanted[i]) ? limit.absolute + (limit.relative * std::fabs(wanted[i])) : 0;
  };
  // A double cannot tell all 64-bit integers apart.
  const bool long_integers = actual.dtype() == DType::i64 || actual.dtype() == DType::u64;
  const auto close = [&](size_t i) {
    if (long_integers && limit.absolute == 0) {
      return static_cast<const uint64_t*>(actual.data())[i] ==
             static_cast<const uint64_t*>(expected.data())[i];
    }
    return got[i] == wanted[i] || std::fabs(got[i] - wanted[i]) <= allowed(i) ||
           (std::isnan(got[i]) && std::isnan(wanted[i]));
  };
  size_t wrong = 0;
  size_t first = 0;
  size_t unequal = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    unequal += got[i] != wanted[i] ? 1 : 0;
    if (!close(i) && wrong++ == 0) first = i;
  }
  if (wrong == 0 && tolerance.accuracy == Accuracy::quantized && tolerance.quantizers == 1 &&
      !is_float(actual.dtype()) && got.size() >= kFewestCodesCounted &&
      static_cast<double>(unequal) > kMostCodesOff * static_cast<double>(got.size())) {
    return bp::concat(unequal, " of ", got.size(),
                      " codes are one step off, which is more than rounding to nearest explains");
  }
  if (wrong == 0) return "";
  std::string text = std::to_string(wrong) + " of " + std::to_string(got.size()) +
                     " elements are wrong; " + position_text(first, actual.shape()) + " is " +
                     bp::number_text(got[first]) + ", not " + bp::number_text(wanted[first]);
  if (allowed(first) > 0) text += " +/- " + bp::number_text(allowed(first), 2);
  if (is_poison(actual, first))
    text += ", so it was probably never written, or comes from outside an input";
  return text;
}

}  // namespace backplane::conformance
