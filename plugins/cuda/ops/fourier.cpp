// DFT and STFT, as one launch for each factor of the length, with f32 between them.
#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// A pass costs the length times its factor, so small primes share a pass and vast ones are
/// refused.
Shape factors_of(int64_t length) {
  constexpr int64_t largest_shared = 16;
  constexpr int64_t largest = 4096;
  Shape factors{1};
  for (int64_t prime = 2; length > 1;) {
    if (prime > largest) bp::refuse("the transform's length has a prime factor over 4096");
    if (length % prime != 0) {
      ++prime;
      continue;
    }
    if (factors.back() > 1 && factors.back() * prime > largest_shared) factors.push_back(1);
    factors.back() *= prime;
    length /= prime;
  }
  return factors;
}

/// The lines of a transform, and where they start in its input and its output.
struct Lines {
  Shape shape, from, to;
};

Lines describe_dft(const bp::Call& call, FourierParams& p) {
  const Shape x = shape_of(call.input(0));
  const Shape y = shape_of(call.output(0));
  const Shape given = call.input_ints(1);
  const size_t axis = from_front(call.input(2) ? call.input_ints(2).at(0) : -2, std::ssize(x));
  const bool onesided = call.get_int("onesided") != 0;
  p.inverse = call.get_int("inverse") != 0;
  p.mirrored = onesided && p.inverse;
  p.length = !onesided || p.inverse ? y[axis] : given.empty() ? x[axis] : given[0];
  p.from = {product(x, axis + 1), x[axis], x.back() == 2};
  p.to = {product(y, axis + 1), y[axis], y.back() == 2};
  return {{product(x, 0, axis), product(x, axis + 1, x.size() - 1)},
          {product(x, axis), x.back()},
          {product(y, axis), y.back()}};
}

Lines describe_stft(const bp::Call& call, FourierParams& p) {
  const Shape x = shape_of(call.input(0));
  const Shape y = shape_of(call.output(0));
  const bp::Value window = call.input(2);
  const int64_t hop = y[1] > 1 ? call.input_ints(1).at(0) : 0;
  const int64_t numbers = x[2];
  p.length = call.input(3) ? call.input_ints(3).at(0) : window ? count_of(window) : x[1];
  p.from = {numbers, p.length, numbers == 2};
  p.to = {2, y[2], true};
  return {{y[0], y[1]}, {product(x, 1), hop * numbers}, {product(y, 1), product(y, 2)}};
}

struct Fourier {
  struct Plan {
    std::vector<FourierParams> passes;
    size_t buffers[2];
  };

  Plan specialize(bp::Call& call) const {
    if (call.output(0).size() == 0) return {};
    FourierParams whole{};
    const Lines lines = call.op() == "DFT" ? describe_dft(call, whole) : describe_stft(call, whole);
    const int64_t length = whole.length;
    if (length < whole.to.length) bp::invalid("the transform is shorter than its output");
    const Shape factors = factors_of(length);
    const Signals dense{2, length, true};
    const Shape strides{lines.shape[1] * length * 2, length * 2};
    Plan plan{};
    for (int64_t done = 1; const int64_t radix : factors) {
      const bool first = plan.passes.empty();
      const bool last = plan.passes.size() + 1 == factors.size();
      FourierParams& p = plan.passes.emplace_back(whole);
      p.walk = make_walk(lines.shape, {first ? lines.from : strides, last ? lines.to : strides});
      p.from = first ? whole.from : dense;
      p.to = last ? whole.to : dense;
      p.mirrored = first && whole.mirrored;
      p.scale = last && p.inverse ? 1.0F / static_cast<float>(length) : 1;
      p.radix = radix;
      p.done = std::exchange(done, done * radix);
    }
    for (size_t i = 0; i < 2 && i + 1 < factors.size(); ++i) {
      plan.buffers[i] = call.reserve_scratch(lines.shape[0] * strides[0] * sizeof(float));
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    Source in = source(call.input(0));
    for (size_t i = 0; i < plan.passes.size(); ++i) {
      FourierParams p = plan.passes[i];
      if (i == 0 && call.op() == "STFT") p.window = source(call.input(2));
      p.in = in;
      p.out = i + 1 == plan.passes.size() ? sink(call.output(0))
                                          : Sink{call.scratch(plan.buffers[i % 2]), BP_F32};
      stream_of(call).for_each<Kernel::fourier_pass>(p, p.walk.count * p.to.length);
      in = {p.out.data, p.out.type};
    }
  }
};

}  // namespace

void declare_fourier(bp::Plugin& plugin) {
  plugin.op<Fourier>("DFT", kReals);
  plugin.op<Fourier>("STFT", kReals);
}

}  // namespace bp_cuda
