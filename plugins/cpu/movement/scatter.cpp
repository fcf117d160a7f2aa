// Ops that write where a tensor of indices says. Updates to one place are applied in their order.
#include "base/copy.hpp"
#include "elementwise/loops.hpp"
#include "families.hpp"
#include "movement/indices.hpp"

namespace backplane::cpu {
namespace {

bool adds(const bp::Call& call) { return call.get_string("reduction") == "add"; }

void check_reduction(bp::Call& call) {
  if (call.get_string("reduction") == "none") return;
  if (!adds(call) || call.input(0).dtype() != DType::f32) {
    bp::refuse("its reduction is not a sum of f32");
  }
}

void copy_data(const bp::Call& call) {
  const char* x = call.input(0).data<char>();
  char* y = call.output(0).data<char>();
  machine_of(call).parallel_ranges(
      call.output(0).bytes(), 8 * grain_for_bytes(1),
      [=](size_t begin, size_t end, size_t) { std::memcpy(y + begin, x + begin, end - begin); });
}

/// Sums can be long, so they are kept in f64 until all updates are in.
class Sums {
 public:
  static void reserve(bp::Call& call) {
    if (adds(call)) call.reserve_scratch(call.output(0).size() * sizeof(double));
  }
  explicit Sums(const bp::Call& call) : call_(call) {
    cast(call.input(0).data(), DType::f32, data(), DType::f64);
  }

  double* data() const { return call_.scratch<double>(); }
  void store() const { cast(data(), DType::f64, call_.output(0).data(), DType::f32); }

 private:
  void cast(const void* x, DType from, void* y, DType to) const {
    const Loop loop = scalar_loop("Cast", from, to);
    machine_of(call_).parallel_ranges(call_.output(0).size(), 2 * grain_for(1),
                                      [&](size_t at, size_t end, size_t) {
                                        loop({{static_cast<const char*>(x) + (at * width_of(from))},
                                              {1},
                                              static_cast<char*>(y) + (at * width_of(to)),
                                              end - at,
                                              {}});
                                      });
  }

  const bp::Call& call_;
};

struct ScatterElements {
  static void check(bp::Call& call) { check_reduction(call); }

  Walk specialize(bp::Call& call) const {
    if (shape_of(call.input(1)) != shape_of(call.input(2)))
      bp::refuse("the updates have another shape");
    Sums::reserve(call);
    return walk_over_indices(call);
  }

  void run(bp::Call& call, const Walk& walk) const {
    const bp::Value y = call.output(0);
    const Indices indices(call.input(1));
    const int64_t axis = from_front(call.get_int("axis"), y.rank());
    const int64_t size = y.dim(axis);
    const size_t stride = elements_in(y, axis + 1);
    const size_t step = walk.inner().strides[0];
    // Updates that differ before the axis cannot meet.
    const size_t outer = elements_in(call.input(1), 0, axis);
    const size_t each = elements_in(call.input(1), axis);
    const auto scatter = [&](const auto& update) {
      machine_of(call).parallel_ranges(
          outer, grain_for(2 * each), [&](size_t first, size_t last, size_t) {
            walk.for_each(first * each, last * each,
                          [&](const Walk::Offsets& at, size_t position, size_t count) {
                            for (size_t i = 0; i < count; ++i) {
                              update(
                                  at[0] + (i * step) + (indices.along(position + i, size) * stride),
                                  position + i);
                            }
                          });
          });
    };
    if (adds(call)) {
      const Sums sums(call);
      scatter([to = sums.data(), from = call.input(2).data<float>()](size_t at, size_t i) {
        to[at] += from[i];
      });
      return sums.store();
    }
    copy_data(call);
    scatter([to = y.data<char>(), from = call.input(2).data<char>(), width = width_of(y.dtype())](
                size_t at, size_t i) { copy_bytes(to + (at * width), from + (i * width), width); });
  }
};

struct ScatterND {
  static void check(bp::Call& call) { check_reduction(call); }

  /// The elements that one tuple of indices names.
  size_t specialize(bp::Call& call) const {
    Sums::reserve(call);
    return elements_in(call.output(0), call.input(1).dim(-1));
  }

  void run(bp::Call& call, const size_t& cell) const {
    const bp::Value y = call.output(0);
    const bp::Value tuples = call.input(1);
    const Indices indices(tuples);
    const auto scatter = [&](const auto& update) {
      for (size_t i = 0, count = elements_in(tuples, 0, tuples.rank() - 1); i < count; ++i) {
        update(locate(y, indices, i, tuples.dim(-1), 0, 0) * cell, i * cell);
      }
    };
    if (adds(call)) {
      const Sums sums(call);
      scatter(
          [cell, to = sums.data(), from = call.input(2).data<float>()](size_t at, size_t first) {
            for (size_t i = 0; i < cell; ++i) to[at + i] += from[first + i];
          });
      return sums.store();
    }
    copy_data(call);
    scatter([&, width = width_of(y.dtype())](size_t at, size_t first) {
      copy_bytes(y.data<char>() + (at * width), call.input(2).data<char>() + (first * width),
                 cell * width);
    });
  }
};

}  // namespace

void declare_scatters(bp::Plugin& plugin) {
  const bp::DTypes indices = {DType::i32, DType::i64};
  plugin.op<ScatterElements>("ScatterElements", kMovable).types(indices);
  plugin.op<ScatterND>("ScatterND", kMovable).types(indices);
}

}  // namespace backplane::cpu
