// Ops that read or write at positions which another tensor holds. Every index is checked.
#include <algorithm>
#include <numeric>

#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// Input 1, counted from the front of an axis of this size.
Ints checked_indices(const Task& task, Index size) {
  Ints indices = ints(task.input(1));
  for (Index& index : indices) index = wrap_index("index", index, size);
  return indices;
}

void gather(const Task& task) {
  const Lanes x(task.input(0), task.axis());
  const Ints indices = checked_indices(task, x.length);
  Index next = 0;
  for (Index outer = 0; outer < x.outer; ++outer) {
    for (const Index index : indices) {
      move_elements(task.output(0), next, task.input(0), (outer * x.length + index) * x.step,
                    x.step);
      next += x.step;
    }
  }
}

/// Runs of `length` elements of input 0, one for each index or tuple of indices.
struct Places {
  Ints starts;
  Index length;
};

Places element_places(const Task& task) {
  const Value x = task.input(0);
  const Index axis = task.axis();
  View others(shape_of(task.input(1)), View(x).strides);
  for (Index other = 0; other < x.rank(); ++other) {
    if (other != axis) check_range("the indices' dimension", others.shape[other], 0, x.dim(other));
  }
  const Index stride = std::exchange(others.strides[axis], 0);
  Ints starts = checked_indices(task, x.dim(axis));
  for (Index i = 0; i < count(task.input(1)); ++i) starts[i] = others.at(i) + starts[i] * stride;
  return {std::move(starts), 1};
}

Places tuple_places(const Task& task) {
  const Value x = task.input(0);
  const Value tuples = task.input(1);
  const Index batch_dims = task.get_int("batch_dims");
  const Index width = tuples.dim(-1);
  const Index per_batch = extent(tuples, batch_dims, tuples.rank() - 1);
  const Ints indices = ints(tuples);
  Places places{Ints(extent(tuples, 0, tuples.rank() - 1)), extent(x, batch_dims + width)};
  for (Index i = 0; i < std::ssize(places.starts); ++i) {
    Index run = i / per_batch;
    for (Index j = 0; j < width; ++j) {
      const Index size = x.dim(batch_dims + j);
      run = run * size + wrap_index("index", indices[i * width + j], size);
    }
    places.starts[i] = run * places.length;
  }
  return places;
}

void gather_places(const Task& task, const Places& places) {
  for (Index i = 0; i < std::ssize(places.starts); ++i) {
    move_elements(task.output(0), i * places.length, task.input(0), places.starts[i],
                  places.length);
  }
}

double reduce_pair(std::string_view how, DType /*dtype*/, double a, double b) {
  if (how == "add") return a + b;
  if (how == "mul") return a * b;
  return how == "max" ? larger(a, b) : smaller(a, b);
}

int64_t reduce_pair(std::string_view how, DType dtype, int64_t a, int64_t b) {
  if (how == "add") return plus(a, b);
  if (how == "mul") return times(a, b);
  return precedes(dtype, a, b) == (how == "max") ? b : a;
}

/// Replaces each element that has updates with `combine(values)`, of itself and then those.
template <class T, class Combine>
void scatter_combining(const Task& task, const Places& places, const Combine& combine) {
  const Ints& starts = places.starts;
  Ints order(starts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index i) { return starts[i]; });
  std::vector<T> values;
  for (size_t first = 0, last = 0; first < order.size(); first = last) {
    const Index start = starts[order[first]];
    while (last < order.size() && starts[order[last]] == start) ++last;
    values.resize(1 + last - first);
    for (Index i = 0; i < places.length; ++i) {
      load(task.input(0), start + i, 1, values.data());
      for (size_t j = first; j < last; ++j) {
        load(task.input(2), order[j] * places.length + i, 1, &values[1 + j - first]);
      }
      const T result = combine(values);
      store(task.output(0), start + i, 1, &result);
    }
  }
}

template <class T>
void scatter_reducing(const Task& task, const Places& places, std::string_view how) {
  const DType dtype = task.input(0).dtype();
  scatter_combining<T>(task, places, [&](const std::vector<T>& values) {
    return std::accumulate(values.begin() + 1, values.end(), values[0],
                           [&](T a, T b) { return reduce_pair(how, dtype, a, b); });
  });
}

/// The mean of each element and its updates. `Sum` cannot overflow; integers round down.
template <class T, class Sum>
void scatter_mean(const Task& task, const Places& places) {
  const bool unsigned64 = task.input(0).dtype() == DType::u64;
  scatter_combining<T>(task, places, [&](const std::vector<T>& values) {
    Sum sum = 0;
    for (const T value : values) {
      sum += unsigned64 ? static_cast<Sum>(static_cast<uint64_t>(value)) : static_cast<Sum>(value);
    }
    if constexpr (std::is_integral_v<T>) sum -= sum < 0 ? std::ssize(values) - 1 : 0;
    return static_cast<T>(sum / std::ssize(values));
  });
}

void scatter_places(const Task& task, const Places& places) {
  const Value y = task.output(0);
  const std::string_view how = task.get_string("reduction");
  if (count(task.input(2)) != std::ssize(places.starts) * places.length) {
    invalid("the updates' shape does not fit the indices'");
  }
  move_elements(y, 0, task.input(0), 0, count(y));
  if (how == "mean") {
    if (y.dtype() == DType::boolean) invalid("bool tensors have no mean");
    if (is_integer(y.dtype())) return scatter_mean<int64_t, __int128_t>(task, places);
    return scatter_mean<double, long double>(task, places);
  }
  if (how != "none") {
    if (is_integer(y.dtype())) return scatter_reducing<int64_t>(task, places, how);
    return scatter_reducing<double>(task, places, how);
  }
  for (Index i = 0; i < std::ssize(places.starts); ++i) {
    move_elements(y, places.starts[i], task.input(2), i * places.length, places.length);
  }
}

void tensor_scatter(const Task& task) {
  const Value y = task.output(0);
  const Lanes cache(y, task.axis());
  const Index length = task.input(1).dim(task.axis());
  const bool circular = task.get_string("mode") == "circular";
  Ints starts = ints(task.input(2));
  starts.resize(y.dim(0));
  move_elements(y, 0, task.input(0), 0, count(y));
  for (Index outer = 0; outer < cache.outer; ++outer) {
    const Index start = starts[outer * y.dim(0) / cache.outer];
    check_range("write index", start, 0, circular ? INT64_MAX - length : cache.length - length);
    for (Index i = 0; i < length; ++i) {
      move_elements(y, (outer * cache.length + (start + i) % cache.length) * cache.step,
                    task.input(1), (outer * length + i) * cache.step, cache.step);
    }
  }
}

/// An index out of range is no error here: it selects nothing.
void one_hot(const Task& task) {
  const Value y = task.output(0);
  const Lanes lanes(y, wrap_index("axis", task.get_int("axis"), y.rank()));
  move_elements(y, 0, task.input(2), 0, count(y), 1, 0);
  for (Index i = 0; i < lanes.count(); ++i) {
    Index hot = 0;
    load(task.input(0), i, 1, &hot);
    if (hot < 0) hot += lanes.length;
    if (hot < 0 || hot >= lanes.length) continue;
    move_elements(y, lanes.start(i) + hot * lanes.step, task.input(2), 1, 1);
  }
}

void embedding_bag(const Task& task) {
  const Value weights = task.input(0);
  const Index width = weights.dim(1);
  const Ints indices = ints(task.input(1));
  const Ints offsets = ints(task.input(2));
  const std::string_view mode = task.get_string("mode", "sum");
  for (const Index index : indices) check_range("index", index, 0, weights.dim(0) - 1);
  for (size_t i = 0; i < offsets.size(); ++i) {
    check_range("offset", offsets[i], i == 0 ? 0 : offsets[i - 1], std::ssize(indices));
  }
  task.for_ranges(task.output(0).dim(0), width, [&](Index begin, Index end) {
    Reals row(width);
    for (Index bag = begin; bag < end; ++bag) {
      const Index size = offsets[bag + 1] - offsets[bag];
      Reals result(width);
      for (Index i = 0; i < size; ++i) {
        load(weights, indices[offsets[bag] + i] * width, width,
             i == 0 ? result.data() : row.data());
        for (Index j = 0; i > 0 && j < width; ++j) {
          result[j] = mode == "max" ? larger(result[j], row[j]) : result[j] + row[j];
        }
      }
      if (mode == "mean" && size > 0) {
        for (double& sum : result) sum /= static_cast<double>(size);
      }
      store(task.output(0), bag * width, width, result.data());
    }
  });
}

/// Element `i` of a row of `length` codes. Bytes may each pack several, and a row starts a byte.
double code_at(Value codes, Index bits, Index row, Index length, Index i) {
  if (codes.dtype() == DType::u8) {
    const uint8_t byte = codes.data<uint8_t>()[row * ((length * bits + 7) / 8) + i * bits / 8];
    return (byte >> (i * bits % 8)) & ((1U << bits) - 1);
  }
  double code = 0;
  load(codes, row * length + i, 1, &code);
  return code;
}

void gather_block_quantized(const Task& task) {
  const Value scales = task.input(2);
  const Value y = task.output(0);
  const Index rank = scales.rank();
  const Index gathered = wrap_index("gather_axis", task.get_int("gather_axis"), rank);
  const Index quantized = wrap_index("quantize_axis", task.get_int("quantize_axis"), rank);
  const Index bits = task.get_int("bits");
  const Index block = task.get_int("block_size");
  const double usual_zero = task.input(0).dtype() == DType::u8 ? 1U << (bits - 1) : 0;
  const Ints indices = ints(task.input(1));
  // The table's shape in codes is the result's, but for the gathered axis.
  Shape table(rank);
  for (Index axis = 0; axis < rank; ++axis)
    table[axis] = axis == gathered ? 0 : y.dim(axis < gathered ? axis : axis - rank);
  table[gathered] = task.input(0).rank() > rank && gathered == 1
                        ? task.input(0).dim(1) * task.input(0).dim(2)
                        : task.input(0).dim(gathered);
  task.for_ranges(count(y), rank, [&](Index begin, Index end) {
    for (Index at = begin; at < end; ++at) {
      Index code = 0;
      Index scale = 0;
      for (Index axis = rank - 1, rest = at, step = 1, scale_step = 1; axis >= 0; --axis) {
        const Index extent = axis == gathered ? std::ssize(indices) : table[axis];
        Index i = rest % extent;
        rest /= extent;
        if (axis == gathered) i = wrap_index("index", indices[i], table[axis]);
        code += i * step;
        scale += (axis == quantized ? i / block : i) * scale_step;
        step *= table[axis];
        scale_step *= scales.dim(axis);
      }
      const auto read = [&](Value codes, Index place, Index length) {
        return code_at(codes, bits, place / length, length, place % length);
      };
      double value = 0;
      load(scales, scale, 1, &value);
      value *= read(task.input(0), code, table.back()) -
               (task.input(3) ? read(task.input(3), scale, scales.dim(-1)) : usual_zero);
      store(y, at, 1, &value);
    }
  });
}

}  // namespace

void add_indexing(Kernels& kernels) {
  kernels.add("EmbeddingBag", embedding_bag);
  kernels.add("Gather", gather);
  kernels.add("GatherBlockQuantized", gather_block_quantized);
  kernels.add("GatherElements", [](const Task& t) { gather_places(t, element_places(t)); });
  kernels.add("GatherND", [](const Task& t) { gather_places(t, tuple_places(t)); });
  kernels.add("OneHot", one_hot);
  kernels.add("ScatterElements", [](const Task& t) { scatter_places(t, element_places(t)); });
  kernels.add("ScatterND", [](const Task& t) { scatter_places(t, tuple_places(t)); });
  kernels.add("TensorScatter", tensor_scatter);
}

}  // namespace reference
