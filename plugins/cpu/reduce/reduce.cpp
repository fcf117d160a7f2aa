// Reductions over axes, and the ops that scan one axis.
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "elementwise/loops.hpp"
#include "families.hpp"
#include "reduce/folds.hpp"

namespace backplane::cpu {
namespace {

using bp::AxisSplit;

void fold_floats(const Machine& machine, Fold fold, AxisSplit split, const float* x, float* y) {
  const auto [outer, length, inner] = split;
  if (inner == 1) {
    return machine.parallel_ranges(
        outer, 2 * grain_for(length), [&](size_t at, size_t end, size_t) {
          fold_rows(machine, fold, x + (at * split.length), end - at, split.length, y + at);
        });
  }
  constexpr size_t kBand = 64;
  const size_t bands = ceil_div(inner, kBand);
  const size_t grain = 2 * grain_for(length * std::min(inner, kBand));
  machine.parallel_ranges(outer * bands, grain, [&](size_t item, size_t end, size_t) {
    for (; item < end; ++item) {
      const size_t column = item % bands * kBand;
      const size_t line = (item / bands * split.inner) + column;
      fold_columns(machine, fold, x + split.start(line), split.length, split.inner,
                   std::min(kBand, split.inner - column), y + line);
    }
  });
}

template <class T>
void fold_integers(Fold fold, AxisSplit split, const T* x, T* y) {
  for (size_t line = 0; line < split.lines(); ++line) {
    const T* element = x + split.start(line);
    T total = *element;
    for (size_t i = 1; i < split.length; ++i) {
      const T next = element[i * split.inner];
      total = fold == Fold::max   ? std::max(total, next)
              : fold == Fold::min ? std::min(total, next)
                                  : static_cast<T>(static_cast<uint64_t>(total) + next);
    }
    y[line] = total;
  }
}

struct Reduction {
  const char* op;
  Fold fold;
  bool takes_integers = false;
  const char* finish = nullptr;  ///< An elementwise op. Div divides by the count.
};

constexpr Reduction kReductions[] = {
    {"GlobalAveragePool", Fold::sum, false, "Div"},
    {"GlobalLpPool", Fold::sum_of_squares, false, "Sqrt"},
    {"GlobalMaxPool", Fold::max},
    {"ReduceL1", Fold::sum_of_sizes},
    {"ReduceL2", Fold::sum_of_squares, false, "Sqrt"},
    {"ReduceLogSum", Fold::sum, false, "Log"},
    {"ReduceMax", Fold::max, true},
    {"ReduceMean", Fold::sum, false, "Div"},
    {"ReduceMin", Fold::min, true},
    {"ReduceSum", Fold::sum, true},
    {"ReduceSumSquare", Fold::sum_of_squares},
};

class Reduce {
 public:
  /// Folds one run of adjacent axes. All but the last leave their result in scratch memory.
  struct Pass {
    AxisSplit split;
    size_t scratch = 0;
  };
  using Plan = std::vector<Pass>;

  static void check(bp::Call& call) {
    if (call.get_int("p", 2) != 2) bp::refuse("p is not 2");
  }

  explicit Reduce(bp::Call& call)
      : row_(*std::ranges::find(kReductions, call.op(), &Reduction::op)),
        finish_(row_.finish == nullptr ? nullptr : vector_loop(machine_of(call), row_.finish)) {}

  Plan specialize(bp::Call& call) const {
    const bp::Value x = call.input(0);
    if (x.size() == 0) return {};
    const std::vector<bool> reduced = reduced_axes(call);
    Plan plan;
    size_t inner = 1;
    for (int axis = x.rank(); axis-- > 0;) {
      const size_t size = x.dim(axis);
      if (!reduced[axis] || size == 1) {
        inner *= size;
        continue;
      }
      if (plan.empty() || plan.back().split.inner != inner) plan.push_back({{0, 1, inner}});
      plan.back().split.length *= size;
      plan.back().split.outer = elements_in(x, 0, axis);
    }
    if (plan.empty()) plan.push_back({{1, 1, inner}});
    for (size_t i = 0; i + 1 < plan.size(); ++i) {
      plan[i].scratch = call.reserve_scratch(plan[i].split.lines() * width_of(x.dtype()));
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const bp::Value y = call.output(0);
    if (plan.empty()) fill_with_identity(y);
    const void* from = call.input(0).data();
    Fold fold = row_.fold;
    for (const Pass& pass : plan) {
      void* to = &pass == &plan.back() ? y.data() : call.scratch(pass.scratch);
      if (y.dtype() == DType::f32) {
        fold_floats(machine_of(call), fold, pass.split, static_cast<const float*>(from),
                    static_cast<float*>(to));
      } else if (y.dtype() == DType::i32) {
        fold_integers(fold, pass.split, static_cast<const int32_t*>(from),
                      static_cast<int32_t*>(to));
      } else {
        fold_integers(fold, pass.split, static_cast<const int64_t*>(from),
                      static_cast<int64_t*>(to));
      }
      from = to;
      if (fold < Fold::max) fold = Fold::sum;
    }
    const size_t each = call.input(0).size() / y.size();
    const auto count = static_cast<float>(each);
    if (finish_ != nullptr) finish_({{y.data(), &count}, {1, 0}, y.data(), y.size(), {}});
  }

 private:
  void fill_with_identity(bp::Value y) const {
    const auto fill = [&]<class T>(T low, T high) {
      std::fill_n(y.data<T>(), y.size(),
                  row_.fold == Fold::max   ? low
                  : row_.fold == Fold::min ? high
                                           : T{0});
    };
    if (y.dtype() == DType::f32) return fill(-HUGE_VALF, HUGE_VALF);
    y.dtype() == DType::i32 ? fill(INT32_MIN, INT32_MAX) : fill(INT64_MIN, INT64_MAX);
  }

  const Reduction& row_;
  Loop finish_;
};

/// ArgMax and ArgMin. NaN beats every number.
void find_extreme(bp::Call& call) {
  const Machine& machine = machine_of(call);
  const AxisSplit split = split_at(call.input(0), call.get_int("axis"));
  if (split.length == 0) bp::invalid("the axis is empty");
  const Fold fold = call.op() == "ArgMax" ? Fold::max : Fold::min;
  const bool backwards = call.get_int("select_last_index") != 0;
  const float* x = call.input(0).data<float>();
  auto* y = call.output(0).data<int64_t>();
  machine.parallel_ranges(
      split.lines(), grain_for(split.length), [&](size_t at, size_t end, size_t) {
        constexpr size_t kBand = 64;
        float extremes[kBand];
        while (at < end) {
          const size_t room = split.inner == 1 ? kBand : split.inner - (at % split.inner);
          const size_t count = std::min({kBand, room, end - at});
          const float* first = x + split.start(at);
          split.inner == 1
              ? fold_rows(machine, fold, first, count, split.length, extremes)
              : fold_columns(machine, fold, first, split.length, split.inner, count, extremes);
          for (size_t i = 0; i < count; ++i, ++at) {
            const float* line = first + (split.inner == 1 ? i * split.length : i);
            size_t index = backwards ? split.length - 1 : 0;
            while (line[index * split.inner] != extremes[i] &&
                   !std::isnan(line[index * split.inner])) {
              backwards ? --index : ++index;
            }
            y[at] = static_cast<int64_t>(index);
          }
        }
      });
}

/// NaN is larger than every number, and of equal elements the earlier comes first.
struct TopK {
  AxisSplit specialize(bp::Call& call) const {
    const AxisSplit split = split_at(call.input(0), call.get_int("axis"));
    if (split.length > UINT32_MAX) bp::refuse("the axis is too long");
    const size_t kept = call.output(0).dim(call.get_int("axis"));
    call.reserve_scratch(machine_of(call).workers() * kept * sizeof(uint64_t));
    return split;
  }

  /// A number that sorts as the float does.
  static uint32_t rank_of(float x) {
    constexpr uint32_t kSign = 1U << 31;
    if (std::isnan(x)) return UINT32_MAX;
    const auto bits = std::bit_cast<uint32_t>(x == 0 ? 0 : x);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }

  /// Leaves the best in order. Each is its rank above its index, and the smaller is the better.
  static void select(const float* x, AxisSplit split, uint32_t flip, std::span<uint64_t> best) {
    const auto entry = [&](size_t i) {
      return (uint64_t{rank_of(x[i * split.inner]) ^ flip} << 32) | i;
    };
    for (size_t i = 0; i < best.size(); ++i) best[i] = entry(i);
    std::ranges::make_heap(best);
    for (size_t i = best.size(); i < split.length; ++i) {
      if (entry(i) > best.front()) continue;
      std::ranges::pop_heap(best);
      best.back() = entry(i);
      std::ranges::push_heap(best);
    }
    std::ranges::sort(best);
  }

  void run(bp::Call& call, const AxisSplit& from) const {
    const AxisSplit to = split_at(call.output(0), call.get_int("axis"));
    const uint32_t flip = call.get_int("largest") != 0 ? UINT32_MAX : 0;
    auto* values = call.output(0).data<float>();
    auto* indices = call.output(1).data<int64_t>();
    const auto select_lines = [&](size_t line, size_t end, size_t worker) {
      const std::span best(call.scratch<uint64_t>() + (worker * to.length), to.length);
      for (; line < end; ++line) {
        const float* x = call.input(0).data<float>() + from.start(line);
        select(x, from, flip, best);
        for (size_t i = 0, at = to.start(line); i < to.length; ++i, at += to.inner) {
          const auto index = static_cast<uint32_t>(best[i]);
          values[at] = x[index * from.inner];
          if (indices != nullptr) indices[at] = index;
        }
      }
    };
    machine_of(call).parallel_ranges(from.lines(), grain_for(from.length), select_lines);
  }
};

/// `Wide` is what the total is kept in.
template <class T, class Wide>
void add_up(const bp::Call& call) {
  const AxisSplit split = split_at(call.input(0), call.input_ints(1).at(0));
  const bool exclusive = call.get_int("exclusive") != 0;
  const bool reverse = call.get_int("reverse") != 0;
  const T* x = call.input(0).data<T>();
  T* y = call.output(0).data<T>();
  // Adjacent lines go together, so that memory is read in order.
  constexpr size_t kBand = 64;
  const size_t bands = ceil_div(split.inner, kBand);
  const auto add_bands = [&](size_t item, size_t end, size_t) {
    for (; item < end; ++item) {
      const size_t first = item % bands * kBand;
      const size_t count = std::min(kBand, split.inner - first);
      const size_t start = split.start((item / bands * split.inner) + first);
      const auto add_lines = [&](auto lines) {
        Wide totals[kBand];
        std::fill_n(totals, size_t{lines}, Wide{0});
        for (size_t i = 0; i < split.length; ++i) {
          const size_t at = start + ((reverse ? split.length - 1 - i : i) * split.inner);
          for (size_t j = 0; j < lines; ++j) {
            const Wide before = std::exchange(totals[j], totals[j] + static_cast<Wide>(x[at + j]));
            y[at + j] = static_cast<T>(exclusive ? before : totals[j]);
          }
        }
      };
      count == 1 ? add_lines(std::integral_constant<size_t, 1>()) : add_lines(count);
    }
  };
  machine_of(call).parallel_ranges(
      split.outer * bands, grain_for(split.length * std::min(kBand, split.inner)), add_bands);
}

void cumulative_sum(bp::Call& call) {
  switch (call.input(0).dtype()) {
    case DType::f32: return add_up<float, double>(call);
    case DType::i32: return add_up<int32_t, uint64_t>(call);
    default: return add_up<int64_t, uint64_t>(call);
  }
}

}  // namespace

void declare_reductions(bp::Plugin& plugin) {
  const bp::DTypes f32 = {DType::f32};
  const bp::DTypes numbers = {DType::f32, DType::i32, DType::i64};
  for (const Reduction& row : kReductions) {
    bp::Op& op = plugin.op<Reduce>(row.op, row.takes_integers ? numbers : f32);
    if (std::string_view(row.op).starts_with("Global")) op.channels_last();
  }
  plugin.op("ArgMax", f32, find_extreme);
  plugin.op("ArgMin", f32, find_extreme);
  plugin.op<TopK>("TopK", f32);
  plugin.op("CumSum", numbers, cumulative_sum);
}

}  // namespace backplane::cpu
