// Fourier transforms, their windows and the mel filter bank.
#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

constexpr double kTurn = 2 * std::numbers::pi;

/// A fraction of a turn, clockwise unless `inverse`. Whole quarter turns are exact, so that a sum
/// that should cancel does.
Complex root_of_unity(Index part, Index whole, bool inverse) {
  constexpr Complex kQuarters[] = {{1, 0}, {0, 1}, {-1, 0}, {0, -1}};
  const double rest = static_cast<double>(4 * part % whole) / static_cast<double>(4 * whole);
  const Complex root = kQuarters[4 * part / whole] * std::polar(1.0, kTurn * rest);
  return inverse ? root : std::conj(root);
}

/// A transform of one length. It costs the length times the sum of its prime factors.
class MixedRadix {
 public:
  MixedRadix(Index length, bool inverse) : roots_(length) {
    for (Index i = 0; i < length; ++i) roots_[i] = root_of_unity(i, length, inverse);
  }

  Signal operator()(const Signal& x) const {
    Signal y(x.size());
    Signal spare(x.size());
    transform(x.data(), 1, y.data(), spare.data());
    return y;
  }

 private:
  /// Transforms every `step`-th element.
  void transform(const Complex* x, Index step, Complex* y, Complex* spare) const {
    const Index n = std::ssize(roots_) / step;
    if (n <= 1) {
      std::copy_n(x, n, y);
      return;
    }
    Index radix = 2;
    while (n % radix != 0) ++radix;
    const Index m = n / radix;
    for (Index r = 0; r < radix; ++r) transform(x + r * step, step * radix, spare + r * m, y);
    for (Index k = 0; radix == 2 && k < m; ++k) {
      const Complex odd = spare[m + k] * roots_[k * step];
      y[k] = spare[k] + odd;
      y[m + k] = spare[k] - odd;
    }
    for (Index k = 0; radix != 2 && k < n; ++k) {
      y[k] = spare[k % m];
      for (Index r = 1; r < radix; ++r) y[k] += spare[r * m + k % m] * roots_[r * k % n * step];
    }
  }

  Signal roots_;
};

/// A transform of any length in n log n. If that has a large prime factor, it is Bluestein's: since
/// 2jk = j^2 + k^2 - (k - j)^2, it is a convolution with a chirp, which is padded to a power of
/// two.
class Fourier {
 public:
  Fourier(Index length, bool inverse) : transform_(padded(length), inverse) {
    if (padded(length) == length) return;
    Signal filter(padded(length));
    for (Index k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      chirp_.push_back(root_of_unity(square, 2 * length, inverse));
      filter[k] = filter[(filter.size() - k) % filter.size()] = std::conj(chirp_[k]);
    }
    spectrum_ = transform_(filter);
  }

  Signal operator()(const Signal& x) const {
    if (chirp_.empty()) return transform_(x);
    Signal y(spectrum_.size());
    for (size_t k = 0; k < x.size(); ++k) y[k] = x[k] * chirp_[k];
    y = transform_(y);
    // Between two conjugations, the transform is its own inverse.
    for (size_t k = 0; k < y.size(); ++k) y[k] = std::conj(y[k] * spectrum_[k]);
    y = transform_(y);
    y.resize(x.size());
    const auto size = static_cast<double>(spectrum_.size());
    for (size_t k = 0; k < y.size(); ++k) y[k] = std::conj(y[k]) / size * chirp_[k];
    return y;
  }

 private:
  static Index padded(Index length) {
    constexpr Index kLargestRadix = 61;
    Index rest = length;
    for (Index factor = 2; factor <= kLargestRadix && rest > 1; ++factor) {
      while (rest % factor == 0) rest /= factor;
    }
    return rest <= 1 ? length
                     : static_cast<Index>(std::bit_ceil(2 * static_cast<uint64_t>(length)));
  }

  MixedRadix transform_;
  Signal chirp_;
  Signal spectrum_;  ///< Of the chirp's conjugate.
};

/// `given` numbers that are `step` apart in a tensor whose last axis is (real) or (real,
/// imaginary), then zeros up to `length`.
Signal load_signal(Value x, Index first, Index step, Index given, Index length) {
  Signal signal(length);
  for (Index i = 0; i < std::min(given, length); ++i) {
    double parts[2] = {};
    load(x, (first + i * step) * x.dim(-1), x.dim(-1), parts);
    signal[i] = {parts[0], parts[1]};
  }
  return signal;
}

void store_signal(Value y, Index first, Index step, Index length, const Signal& signal) {
  for (Index i = 0; i < length; ++i) {
    const double parts[2] = {signal[i].real(), signal[i].imag()};
    store(y, (first + i * step) * y.dim(-1), y.dim(-1), parts);
  }
}

void dft(const Task& task) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  const Index axis = wrap_index("axis", int_scalar(task.input(2), -2), x.rank());
  const bool inverse = task.flag("inverse");
  const bool onesided = task.flag("onesided");
  const Index length = onesided && !inverse ? int_scalar(task.input(1), x.dim(axis)) : y.dim(axis);
  const Index step = extent(x, axis + 1, x.rank() - 1);
  check_range("dft_length", length, y.dim(axis), INT64_MAX / 16);
  const Fourier transform(length, inverse);
  task.for_ranges(extent(x, 0, axis) * step, length, [&](Index begin, Index end) {
    for (Index lane = begin; lane < end; ++lane) {
      const auto start = [&](Value value) {
        return lane / step * value.dim(axis) * step + lane % step;
      };
      Signal signal = load_signal(x, start(x), step, x.dim(axis), length);
      if (onesided && inverse) {
        for (Index k = length / 2 + 1; k < length; ++k) signal[k] = std::conj(signal[length - k]);
      }
      signal = transform(signal);
      for (Complex& value : signal) value /= inverse ? static_cast<double>(length) : 1;
      store_signal(y, start(y), step, y.dim(axis), signal);
    }
  });
}

void stft(const Task& task) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  const Index hop = int_scalar(task.input(1));
  const Index length = int_scalar(task.input(3), task.input(2) ? count(task.input(2)) : x.dim(1));
  const Reals window = reals_or(task.input(2), length, 1);
  check_range("the window's length", std::ssize(window), length, length);
  const Fourier transform(length, false);
  task.for_ranges(y.dim(0) * y.dim(1), length, [&](Index begin, Index end) {
    for (Index frame = begin; frame < end; ++frame) {
      const Index first = frame % y.dim(1) * hop;
      Signal signal =
          load_signal(x, frame / y.dim(1) * x.dim(1) + first, 1, x.dim(1) - first, length);
      for (Index i = 0; i < length; ++i) signal[i] *= window[i];
      store_signal(y, frame * y.dim(2), 1, y.dim(2), transform(signal));
    }
  });
}

void cosine_window(const Task& task, double a0, double a1, double a2) {
  Reals window(count(task.output(0)));
  const auto period = static_cast<double>(window.size()) - (task.flag("periodic") ? 0 : 1);
  for (size_t i = 0; i < window.size(); ++i) {
    const double angle = kTurn * static_cast<double>(i) / period;
    window[i] = a0 - a1 * std::cos(angle) + a2 * std::cos(2 * angle);
  }
  write(task.output(0), window);
}

/// Triangles whose corners are whole frequency bins, evenly spaced on the mel scale.
void mel_weight_matrix(const Task& task) {
  constexpr double kKneeHertz = 700;
  const Value y = task.output(0);
  const Index bands = y.dim(1);
  const double low = std::log1p(real_scalar(task.input(3)) / kKneeHertz);
  const double high = std::log1p(real_scalar(task.input(4)) / kKneeHertz);
  const double bins_per_hertz = (real_scalar(task.input(1)) + 1) / real_scalar(task.input(2));
  Ints corners;
  for (Index i = 0; i < bands + 2; ++i) {
    const double mel = low + (high - low) * static_cast<double>(i) / static_cast<double>(bands + 2);
    corners.push_back(to_int(std::floor(kKneeHertz * std::expm1(mel) * bins_per_hertz)));
    check_range("frequency bin", corners[i], i == 0 ? 0 : corners[i - 1],
                y.dim(0) - (i <= bands ? 1 : 0));
  }
  Reals weights(count(y));
  for (Index band = 0; band < bands; ++band) {
    const Index peak = corners[band + 1];
    for (Index bin = corners[band]; bin < corners[band + 2]; ++bin) {
      const Index foot = corners[bin < peak ? band : band + 2];
      weights[bin * bands + band] =
          static_cast<double>(std::abs(bin - foot)) / static_cast<double>(std::abs(peak - foot));
    }
    weights[peak * bands + band] = 1;
  }
  write(y, weights);
}

}  // namespace

void add_signal(Kernels& kernels) {
  kernels.add("BlackmanWindow", [](const Task& task) { cosine_window(task, 0.42, 0.5, 0.08); });
  kernels.add("DFT", dft);
  kernels.add("HammingWindow", [](const Task& task) {
    cosine_window(task, task.get_float("alpha"), task.get_float("beta"), 0);
  });
  kernels.add("HannWindow", [](const Task& task) { cosine_window(task, 0.5, 0.5, 0); });
  kernels.add("MelWeightMatrix", mel_weight_matrix);
  kernels.add("STFT", stft);
}

}  // namespace reference
