// Ops that give a tensor another shape, or read its shape.
#include <algorithm>

#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

void set_view(Inference& in, Dims shape) {
  in.set(0, std::move(shape));
  if (!in.facts(0).evaluated() || !in.small_shape()) return;
  in.output().ints = in.facts(0).ints;
  in.output().reals = in.facts(0).reals;
}

void identity(Inference& in) {
  in.output().sequence = in.facts(0).sequence;
  in.output().optional = in.facts(0).optional;
  if (in.ranked(0)) set_view(in, in.shape(0));
}

/// Whether a symbolic entry of Reshape's target is the extent itself, rather than -1, or a 0 that
/// copies a dimension of a tensor with elements.
bool is_extent(const Inference& in, const Dim& entry, size_t index) {
  if (entry.lowest() < 0) return false;
  if (entry.lowest() > 0 || in.flag("allowzero")) return true;
  if (!in.ranked(0)) return false;
  const Dims& from = in.shape(0);
  return index >= from.size() || std::ranges::find(from, entry) != from.end() ||
         zero_implies_zero(entry, product(from));
}

/// The extent that gives `known` as many elements as `from`.
Dim remaining_extent(Dims from, const Dims& known) {
  // Cancelling first keeps the products small enough to stay exact.
  Dim divisor = 1;
  for (const Dim& dim : known) {
    const auto match = std::ranges::find(from, dim);
    if (match != from.end()) {
      *match = 1;
    } else {
      divisor = divisor * dim;
    }
  }
  return floor_div(product(from), divisor);
}

void reshape(Inference& in) {
  const Dims target = in.list(1);
  in.require(target.size() <= kMaxRank, "the target has over {} dimensions", kMaxRank);
  Dims shape = target;
  std::optional<size_t> inferred;
  std::vector<size_t> doubtful;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (!shape[i].is_constant()) {
      if (is_extent(in, shape[i], i)) continue;
      shape[i] = Dim::symbol();
      doubtful.push_back(i);
    } else if (shape[i] == 0 && !in.flag("allowzero")) {
      shape[i] = in.ranked(0) ? in.shape_at_least(0, i + 1)[i] : Dim::symbol();
    } else if (shape[i].value() < 0) {
      in.require(shape[i] == -1 && !inferred, "the target {} may hold one -1, and nothing lower",
                 target);
      inferred = i;
    }
  }
  const bool has_zero = std::ranges::find(shape, Dim(0)) != shape.end();
  if (inferred && has_zero && in.flag("allowzero")) {
    fail_irregular(kOpenTarget, "the -1 in the target ", target, " stands beside a 0");
  }
  in.require(!inferred || !has_zero, "the -1 in the target {} could be anything, beside a 0",
             target);
  const auto positive = [&](const Dim& dim) {
    return dim.lowest() > 0 || dim == shape[doubtful[0]];
  };
  if (!inferred && doubtful.size() == 1 && std::ranges::all_of(shape, positive)) {
    inferred = doubtful[0];
  }
  if (inferred) {
    shape[*inferred] = 1;
    shape[*inferred] = in.ranked(0) ? remaining_extent(in.shape(0), shape) : Dim::symbol();
  }
  if (in.ranked(0) && std::ranges::all_of(in.shape(0), &Dim::is_constant) &&
      std::ranges::all_of(shape, &Dim::is_constant)) {
    in.require(product(in.shape(0)) == product(shape),
               "a tensor of shape {} cannot be reshaped to {}", in.shape(0), target);
  }
  set_view(in, std::move(shape));
}

void flatten(Inference& in) {
  if (!in.ranked(0)) return in.set(0, unknown_shape(2));
  const std::span<const Dim> from = in.shape(0);
  const size_t axis =
      in.node.get_int("axis") == std::ssize(from) ? from.size() : in.axis(from.size());
  set_view(in, {product(from.first(axis)), product(from.subspan(axis))});
}

void squeeze(Inference& in) {
  const Dims& from = in.shape(0);
  const std::optional<Shape> given = in.constants(1);
  if (!given) {
    const size_t count = in.list(1).size();
    if (count > from.size()) {
      fail_irregular(kLooseAxes, "it removes ", count, " axes from the shape ", from);
    }
    return in.set(0, unknown_shape(from.size() - count));
  }
  const Shape axes = in.axes(*given, from.size());
  Dims shape;
  for (int64_t i = 0; i < std::ssize(from); ++i) {
    if (std::ranges::find(axes, i) != axes.end()) {
      in.require(!never_equal(from[i], 1), "axis {} of the shape {} is not 1", i, from);
    } else if (!axes.empty() || never_equal(from[i], 1)) {
      shape.push_back(from[i]);
    } else if (from[i] != 1) {
      return;
    }
  }
  set_view(in, std::move(shape));
}

void unsqueeze(Inference& in) {
  const Dims& from = in.shape(0);
  const std::optional<Shape> given = in.constants(1);
  if (!given) return in.set(0, unknown_shape(from.size() + in.list(1).size()));
  Dims shape(from.size() + given->size());
  for (const int64_t axis : in.axes(*given, shape.size())) shape[axis] = 1;
  auto next = from.begin();
  for (Dim& dim : shape) {
    if (dim == 0) dim = *next++;
  }
  set_view(in, std::move(shape));
}

void shape_of(Inference& in) {
  if (!in.ranked(0)) return in.set(0, unknown_shape(1));
  const int64_t rank = std::ssize(in.shape(0));
  const auto bound = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
  const Dims& dims = in.output().ints.emplace(
      part(in.shape(0), bound(in.node.get_int("start")), bound(in.node.get_int("end", rank))));
  in.set(0, {std::ssize(dims)});
}

void size_of(Inference& in) {
  in.set(0, {});
  in.output().ints = Dims{product(in.shape(0))};
}

constexpr Row kRows[] = {
    {"Identity", "input:T -> output:T; T=any", "", kView, identity},
    {"Reshape", "data:T shape:i64! -> reshaped:T; T=any", "allowzero:flag=0", kView, reshape},
    {"Flatten", "input:T -> output:T; T=any", "axis:int=1", kView, flatten},
    {"Squeeze", "data:T axes:i64!? -> squeezed:T; T=any", "", kView, squeeze},
    {"Unsqueeze", "data:T axes:i64! -> expanded:T; T=any", "", kView, unsqueeze},
    {"Shape", "data:T~ -> shape:i64; T=any", "start:int=0 end:int", 0, shape_of},
    {"Size", "data:T~ -> size:i64; T=any", "", 0, size_of},
};

}  // namespace

std::span<const Row> view_rows() { return kRows; }

}  // namespace bp::ops
