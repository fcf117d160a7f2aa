// Ops that pick elements by their values. All but TopK wait for the GPU to learn their shapes.
#include <algorithm>

#include "ops/families.hpp"
#include "ops/ordering.hpp"

namespace bp_cuda {
namespace {

struct TopK {
  Sorter specialize(bp::Call& call) const {
    const bp::AxisSplit x = split_at(call.input(0), call.get_int("axis"));
    return {call, static_cast<int64_t>(x.lines()), static_cast<int64_t>(x.length)};
  }

  void run(bp::Call& call, const Sorter& sorter) const {
    const bp::Value x = call.input(0);
    const bp::Value y = call.output(call.output(0) ? 0 : 1);
    const int64_t axis = call.get_int("axis");
    const auto inner = static_cast<int64_t>(split_at(x, axis).inner);
    const Entry* sorted = sorter.sort(call, x, inner, call.get_int("largest") != 0, y.dim(axis));
    stream_of(call).for_each<Kernel::take_top>(
        {sorted, x.data(), call.output(0).data(), call.output(1).data<int64_t>(), count_of(y),
         x.dim(axis), y.dim(axis), inner, width_of(x)},
        count_of(y));
  }
};

struct NonZero {
  static void check(bp::Call& call) { check_ranks(call); }

  Selector specialize(bp::Call& call) const { return {call, count_of(call.input(0))}; }

  void run(bp::Call& call, const Selector& selector) const {
    const bp::Value x = call.input(0);
    const int64_t found = selector.count(call, source(x));
    call.set_output(call.output(0), bp::DType::i64, {x.rank(), found});
    selector.list(call, source(x), shape_of(x), found, call.output(0).data<int64_t>());
  }
};

/// A Selector whose result stays in scratch memory, as positions.
class Positions {
 public:
  Positions(bp::Call& call, int64_t flags)
      : selector_(call, flags),
        flags_(flags),
        list_(call.reserve_scratch(flags * sizeof(int64_t))) {}

  int64_t* data(const bp::Call& call) const { return call.scratch<int64_t>(list_); }
  /// Gives how many there are.
  int64_t find(bp::Call& call, const void* flags) const {
    const int64_t found = selector_.count(call, {flags, BP_BOOL});
    selector_.list(call, {flags, BP_BOOL}, {flags_}, found, data(call));
    return found;
  }

 private:
  Selector selector_;
  int64_t flags_;
  size_t list_;
};

struct Compress {
  /// Without an axis, the input is flat.
  static Shape input_shape(const bp::Call& call) {
    return call.attribute("axis") != nullptr ? shape_of(call.input(0))
                                             : Shape{count_of(call.input(0))};
  }

  // What a condition says past the end is ignored.
  Positions specialize(bp::Call& call) const {
    const Shape x = input_shape(call);
    const int64_t length = x[from_front(call.get_int("axis"), std::ssize(x))];
    return {call, std::min(length, count_of(call.input(1)))};
  }

  void run(bp::Call& call, const Positions& positions) const {
    Stream& stream = stream_of(call);
    const bp::Value x = call.input(0);
    Shape shape = input_shape(call);
    const size_t axis = from_front(call.get_int("axis"), std::ssize(shape));
    const int64_t length = std::exchange(shape[axis], positions.find(call, call.input(1).data()));
    const int64_t inner = product(shape, axis + 1);
    call.set_output(call.output(0), x.dtype(), shape);
    const Walk walk = make_walk({product(shape, 0, axis), shape[axis], inner},
                                {{length * inner, 0, 1}, {0, 1, 0}});
    stream.for_each<Kernel::gather>({walk,
                                     x.data(),
                                     {positions.data(call), BP_I64},
                                     call.output(0).data(),
                                     width_of(x),
                                     1,
                                     {length},
                                     {inner},
                                     stream.fault_word()},
                                    walk.count);
  }
};

/// For an op that sorts its input, and then picks from the sorted entries.
struct SortedPicks {
  SortedPicks(bp::Call& call, int64_t lines, int64_t length)
      : sorter(call, lines, length),
        positions(call, lines * length),
        flags(call.reserve_scratch(lines * length)) {}

  Sorter sorter;
  Positions positions;
  size_t flags;
};

struct Unique {
  static void check(bp::Call& call) {
    if (call.attribute("axis") != nullptr && call.input(0).rank() != 1) {
      bp::refuse("cuda's Unique compares elements, not slices");
    }
    if (call.get_int("sorted") == 0) bp::refuse("cuda's Unique always sorts");
  }

  SortedPicks specialize(bp::Call& call) const { return {call, 1, count_of(call.input(0))}; }

  void run(bp::Call& call, const SortedPicks& plan) const {
    const bp::Value x = call.input(0);
    UniqueParams p{};
    p.count = count_of(x);
    p.sorted = plan.sorter.sort(call, x, 1, false, p.count);
    p.flags = call.scratch<uint8_t>(plan.flags);
    stream_of(call).for_each<Kernel::unique>(p, p.count);
    p.found = plan.positions.find(call, p.flags);
    const auto output = [&](size_t i, int64_t length) {
      const bp::Value y = call.output(i);
      if (y) call.set_output(y, y.dtype(), {length});
      return y;
    };
    p.starts = plan.positions.data(call);
    p.from = x.data();
    p.values = output(0, p.found).data();
    p.firsts = output(1, p.found).data<int64_t>();
    p.inverse = output(2, p.count).data<int64_t>();
    p.sizes = output(3, p.found).data<int64_t>();
    p.width = width_of(x);
    stream_of(call).for_each<Kernel::unique>(p, p.count);
  }
};

struct NonMaxSuppression {
  SortedPicks specialize(bp::Call& call) const {
    const bp::Value scores = call.input(1);
    return {call, scores.dim(0) * scores.dim(1), scores.dim(2)};
  }

  void run(bp::Call& call, const SortedPicks& plan) const {
    Stream& stream = stream_of(call);
    const bp::Value scores = call.input(1);
    const auto first = [](auto values) { return values.empty() ? 0 : values[0]; };
    const SuppressParams p{call.input(0).data<float>(),
                           scores.data<float>(),
                           plan.sorter.sort(call, scores, 1, true, scores.dim(2)),
                           call.scratch<uint8_t>(plan.flags),
                           scores.dim(2),
                           scores.dim(1),
                           first(call.input<int64_t>(2)),
                           first(call.input<float>(3)),
                           first(call.input<float>(4)),
                           !call.input<float>(4).empty(),
                           call.get_int("center_point_box") != 0};
    stream.launch<Kernel::suppress>(p, scores.dim(0) * p.classes, threads_for(p.length));
    const int64_t found = plan.positions.find(call, p.kept);
    call.set_output(call.output(0), bp::DType::i64, {found, 3});
    stream.for_each<Kernel::list_survivors>(
        {p.sorted, plan.positions.data(call), call.output(0).data<int64_t>(), found, p.length,
         p.classes},
        found);
  }
};

}  // namespace

void declare_selection(bp::Plugin& plugin) {
  plugin.op<Compress>("Compress", kMovable);
  plugin.op<NonMaxSuppression>("NonMaxSuppression", {bp::DType::f32})
      .host_input(2)
      .host_input(3)
      .host_input(4);
  plugin.op<NonZero>("NonZero", kEverything);
  plugin.op<TopK>("TopK", kNumbers | kBytes);
  plugin.op<Unique>("Unique", kEverything);
}

}  // namespace bp_cuda
