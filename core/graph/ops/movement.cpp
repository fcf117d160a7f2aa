// Ops that copy elements to positions which the shapes and attributes decide.
#include <algorithm>
#include <numeric>

#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

Shape all_axes(size_t rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

/// Evaluates output `i`, if it is small, as a strided view of input 0.
void pick_strided(Inference& in, size_t i, const Shape& strides, int64_t start = 0) {
  if (const std::optional<Shape> shape = in.small_shape(i)) {
    in.pick(i, in.facts(0), strided_positions(*shape, strides, start));
  }
}

void transpose(Inference& in) {
  const auto given = in.node.get_ints("perm");
  if (!in.ranked(0) && !given.empty()) return in.set(0, unknown_shape(given.size()));
  const Dims& from = in.shape(0);
  Shape perm = given.empty() ? all_axes(from.size()) : in.axes(given, from.size());
  if (given.empty()) std::ranges::reverse(perm);
  in.require(given.empty() || (perm.size() == from.size() && std::ranges::equal(perm, given)),
             "perm is {}, which is not an order of the axes of the shape {}", given, from);
  Dims shape;
  shape.reserve(perm.size());
  for (const int64_t axis : perm) shape.push_back(from[axis]);
  in.set(0, std::move(shape));
  if (!in.facts(0).evaluated()) return;
  const Shape strides = dense_strides(from);
  for (int64_t& axis : perm) axis = strides[axis];
  pick_strided(in, 0, perm);
}

void evaluate_concat(Inference& in, size_t axis) {
  for (size_t i = 0; i < in.num_inputs(); ++i) {
    if (!in.facts(i).evaluated()) return;
  }
  const std::optional<Shape> shape = in.small_shape();
  if (!shape) return;
  Facts& output = in.output();
  if (in.facts(0).ints) output.ints.emplace();
  if (in.facts(0).reals) output.reals.emplace();
  const size_t rows = element_count(*shape) == 0 ? 0 : element_count(std::span(*shape).first(axis));
  for (size_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < in.num_inputs(); ++i) {
      const Facts& input = in.facts(i);
      const size_t width = (input.ints ? input.ints->size() : input.reals->size()) / rows;
      for (size_t j = row * width; j < (row + 1) * width; ++j) {
        if (input.ints) output.ints->push_back((*input.ints)[j]);
        if (input.reals) output.reals->push_back((*input.reals)[j]);
      }
    }
  }
}

void concatenate(Inference& in) {
  size_t first = 0;
  while (first + 1 < in.num_inputs() && !in.ranked(first)) ++first;
  const size_t rank = in.shape(first).size();
  const size_t axis = in.axis(rank);
  // A part that adds nothing has no say in the other dimensions.
  const auto is_hollow = [&](size_t i) { return in.ranked(i) && in.shape(i, rank)[axis] == 0; };
  for (size_t i = first; i < in.num_inputs() && is_hollow(first); ++i) {
    if (in.ranked(i) && !is_hollow(i)) first = i;
  }
  Dims shape = in.shape(first);
  shape[axis] = 0;
  for (size_t i = 0; i < in.num_inputs(); ++i) {
    if (!in.ranked(i)) {
      shape[axis] = shape[axis] + Dim::symbol();
      continue;
    }
    const Dims& next = in.shape(i, rank);
    for (size_t d = 0; d < rank; ++d) {
      if (d == axis) {
        shape[d] = shape[d] + next[d];
      } else if (next[axis] != 0) {
        shape[d] = in.same(shape[d], next[d], "dimensions beside the axis");
      } else if (never_equal(shape[d], next[d])) {
        fail_irregular(kEmptyPart, "an empty part of shape ", next, " does not fit the others");
      }
    }
  }
  in.set(0, std::move(shape));
  evaluate_concat(in, axis);
}

Dims split_sizes(const Inference& in, const Dim& extent) {
  const auto count = static_cast<int64_t>(in.num_outputs());
  in.require(in.node.get_int("num_outputs", count) == count,
             "num_outputs is {}, and the node has {} outputs", in.node.get_int("num_outputs"),
             count);
  if (!in.has(1)) {
    Dims sizes(count, ceil_div(extent, count));
    sizes.back() = extent - (sizes[0] * (count - 1));
    in.require(sizes.back().highest() >= 0, "{} cannot be split into {} parts", extent, count);
    return sizes;
  }
  if (in.ranked(1) && in.shape(1) == Dims{0}) fail_irregular(kNoSizes, "split has no sizes");
  if (!in.facts(1).ints) return unknown_shape(count);
  Dims sizes = in.list(1);
  in.require(std::ssize(sizes) == count, "split has {} sizes for {} outputs", sizes.size(), count);
  in.same(std::accumulate(sizes.begin(), sizes.end(), Dim(0)), extent,
          "the sum of the sizes and the dimension");
  return sizes;
}

void split(Inference& in) {
  Dims shape = in.shape(0);
  const size_t axis = in.axis(shape.size());
  const Dims sizes = split_sizes(in, shape[axis]);
  for (size_t i = 0; i < sizes.size(); ++i) {
    shape[axis] = sizes[i];
    in.set(i, shape);
  }
  if (!in.facts(0).evaluated() || !std::ranges::all_of(sizes, &Dim::is_constant)) return;
  const Shape strides = dense_strides(in.shape(0));
  int64_t start = 0;
  for (size_t i = 0; i < sizes.size(); start += sizes[i++].value()) {
    pick_strided(in, i, strides, start * strides[axis]);
  }
}

/// An index counted from the front; nothing if its sign is not known.
std::optional<Dim> from_front(const Dim& index, const Dim& extent) {
  if (index.lowest() >= 0) return index;
  if (index.highest() >= 0) return std::nullopt;
  return index.highest() < -kMaxElements ? -1 : index + extent;
}

struct AxisSlice {
  Dim first;
  Dim length;
};

AxisSlice slice_axis(const Dim& extent, const Dim& start, const Dim& end, int64_t step) {
  const std::optional<Dim> first = from_front(start, extent);
  const std::optional<Dim> last = from_front(end, extent);
  if (!first || !last) return {Dim::symbol(), Dim::symbol()};
  if (step > 0) {
    const Dim from = first->lowest() > kMaxElements ? extent : maximum(*first, 0);
    return {from, ceil_div(maximum(minimum(*last, extent) - from, 0), step)};
  }
  const Dim from = minimum(maximum(*first, 0), extent - 1);
  const Dim to = last->lowest() > kMaxElements ? extent : maximum(*last, -1);
  return {from, ceil_div(maximum(from - to, 0), -step)};
}

void slice(Inference& in) {
  Dims shape = in.shape(0);
  const std::optional<Shape> given_axes = in.constants(3);
  if (!given_axes || !in.has_length(1) || !in.has_length(2) || !in.has_length(4)) {
    return in.set(0, unknown_shape(shape.size()));
  }
  const Dims starts = in.list(1);
  const Dims ends = in.list(2);
  const Dims steps = in.has(4) ? in.list(4) : Dims(starts.size(), 1);
  const Shape axes = in.axes(in.has(3) ? *given_axes : all_axes(starts.size()), shape.size());
  in.require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  bool known = in.facts(0).evaluated();
  Shape strides = known ? dense_strides(shape) : Shape();
  int64_t start = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    in.require(steps[i] != 0, "a step is 0");
    Dim& dim = shape[axes[i]];
    const int64_t step = std::clamp(steps[i].value(), -kMaxElements, kMaxElements);
    const AxisSlice taken = steps[i].is_constant() ? slice_axis(dim, starts[i], ends[i], step)
                                                   : AxisSlice{0, Dim::symbol()};
    dim = taken.length;
    known = known && taken.first.is_constant() && dim.is_constant();
    if (known && dim != 0) {
      start += taken.first.value() * strides[axes[i]];
      strides[axes[i]] *= dim == 1 ? 0 : step;
    }
  }
  in.set(0, std::move(shape));
  if (known) pick_strided(in, 0, strides, start);
}

void expand(Inference& in) {
  Dims target = in.list(1);
  for (Dim& dim : target) {
    in.require(dim.highest() >= 0, "the shape holds {}", dim);
    if (dim.lowest() < 0) dim = Dim::symbol();
  }
  in.set(0, in.broadcast(in.shape(0), target));
  if (!in.facts(0).evaluated()) return;
  if (const std::optional<Shape> shape = in.small_shape()) {
    in.pick(0, in.facts(0), broadcast_positions(in.shape(0), *shape));
  }
}

void tile(Inference& in) {
  const Dims& from = in.shape(0);
  if (!in.has_length(1)) return in.set(0, unknown_shape(from.size()));
  const Dims repeats = in.list(1);
  in.require(repeats.size() == from.size(), "{} repeats do not fit the shape {}", repeats.size(),
             from);
  Dims shape = from;
  for (size_t i = 0; i < shape.size(); ++i) {
    in.require(repeats[i].highest() >= 0, "repeats holds {}", repeats[i]);
    shape[i] = shape[i] * repeats[i];
  }
  in.set(0, std::move(shape));
  const std::optional<Shape> small = in.facts(0).evaluated() ? in.small_shape() : std::nullopt;
  if (!small) return;
  const Shape strides = dense_strides(from);
  Shape positions(element_count(*small));
  for (int64_t element = 0; element < std::ssize(positions); ++element) {
    int64_t rest = element;
    for (size_t i = from.size(); i-- > 0; rest /= (*small)[i]) {
      positions[element] += (rest % from[i].value()) * strides[i];
    }
  }
  in.pick(0, in.facts(0), positions);
}

void pad(Inference& in) {
  in.expect_single(2);
  Dims shape = in.shape(0);
  const std::optional<Shape> given = in.constants(3);
  if (!given || !in.has_length(1)) return in.set(0, unknown_shape(shape.size()));
  const Shape axes = in.has(3) ? in.axes(*given, shape.size()) : all_axes(shape.size());
  const Dims pads = in.list(1);
  in.require(pads.size() == 2 * axes.size(), "pads has {} values for {} axes", pads.size(),
             axes.size());
  for (const Dim& amount : pads) {
    in.require(amount.lowest() <= kMaxElements && amount.highest() >= -kMaxElements,
               "pads holds {}, which is beyond 2^40", amount);
  }
  const std::string_view mode = in.node.get_string("mode");
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& dim = shape[axes[i]];
    const Dim& before = pads[i];
    const Dim& after = pads[i + axes.size()];
    const Dim kept = dim + minimum(before, 0) + minimum(after, 0);
    dim = dim + before + after;
    in.require(mode == "constant" || kept.highest() > 0 || dim.lowest() <= 0,
               "axis {} keeps no element to pad with in mode {}", axes[i], mode);
  }
  in.set(0, std::move(shape));
}

void center_crop_pad(Inference& in) {
  Dims shape = in.shape(0);
  const Dims sizes = in.list(1);
  const Shape axes = in.node.has("axes") ? in.axes(in.node.get_ints("axes"), shape.size())
                                         : all_axes(shape.size());
  in.require(sizes.size() == axes.size(), "shape has {} values for {} axes", sizes.size(),
             axes.size());
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  in.set(0, std::move(shape));
}

void depth_to_space(Inference& in) {
  const int64_t block = in.at_least("blocksize", 1);
  const Dims& x = in.shape(0, 4);
  in.set(0, {x[0], in.divide(x[1], block * block, "the depth"), x[2] * block, x[3] * block});
}

void space_to_depth(Inference& in) {
  const int64_t block = in.at_least("blocksize", 1);
  const Dims& x = in.shape(0, 4);
  in.set(0, {x[0], x[1] * (block * block), in.divide(x[2], block, "the height"),
             in.divide(x[3], block, "the width")});
}

void trilu(Inference& in) {
  in.expect_single(1);
  in.set(0, in.shape_at_least(0, 2));
}

constexpr const char* kPlainUnary = "input:T -> output:T; T=plain";

constexpr Row kRows[] = {
    {"Transpose", "data:T -> transposed:T; T=any", "perm:ints", kMovement, transpose},
    {"Concat", "inputs:T* -> result:T; T=plain", "axis:int!", kMovement, concatenate},
    {"Split", "input:T split:i64!? -> outputs:T*; T=plain", "axis:int=0 num_outputs:int", kMovement,
     split},
    {"Slice", "data:T starts:index! ends:index! axes:index!? steps:index!? -> output:T; T=plain",
     "", kMovement, slice},
    {"Expand", "input:T shape:i64! -> output:T; T=plain", "", kMovement, expand},
    {"Tile", "input:T repeats:i64! -> output:T; T=plain", "", kMovement, tile},
    {"Pad", "data:T pads:i64! constant_value:T? axes:index!? -> output:T; T=any",
     "mode:string=constant|reflect|edge|wrap", kMovement, pad},
    {"CenterCropPad", "input:T shape:index! -> output:T; T=plain", "axes:ints", kMovement,
     center_crop_pad},
    {"DepthToSpace", kPlainUnary, "blocksize:int! mode:string=DCR|CRD", kMovement, depth_to_space},
    {"SpaceToDepth", kPlainUnary, "blocksize:int! mode:string=DCR|CRD", kMovement, space_to_depth},
    {"Trilu", "input:T k:i64? -> output:T; T=plain", "upper:flag=1", kMovement, trilu},
};

}  // namespace

std::span<const Row> movement_rows() { return kRows; }

}  // namespace bp::ops
