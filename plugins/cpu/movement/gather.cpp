// Ops that read or write where a tensor of indices says.
#include "elementwise/loops.hpp"
#include "families.hpp"
#include "matmul/block_weights.hpp"
#include "movement/copy.hpp"

namespace backplane::cpu {
namespace {

/// How single elements are picked along an axis. Steps are in elements.
struct Pick {
  size_t width;
  int64_t size;
  size_t stride;    ///< Along the axis.
  size_t step = 0;  ///< In the source, from one index to the next.
};

/// A tensor of i32 or i64.
class Indices {
 public:
  explicit Indices(bp::Value value) : data_(value.data()), wide_(value.dtype() == DType::i64) {}

  int64_t operator[](size_t i) const {
    return wide_ ? static_cast<const int64_t*>(data_)[i] : static_cast<const int32_t*>(data_)[i];
  }
  /// Element `i`, which must be in [low, high].
  int64_t within(size_t i, int64_t low, int64_t high, const char* what = "index") const {
    const int64_t index = (*this)[i];
    if (index < low || index > high) out_of_range(what, index, low, high);
    return index;
  }
  /// Element `i` as a position along an axis of this size, where a negative one counts back.
  int64_t along(size_t i, int64_t size) const {
    return from_front(within(i, -size, size - 1), size);
  }
  /// to[i] = from[i * step + along(first + i, size) * stride], for elements of `width` bytes.
  void pick(size_t first, size_t count, const Pick& how, const char* from, char* to) const {
    const auto as = [&]<class T>(T) {
      const auto* x = reinterpret_cast<const T*>(from);
      auto* y = reinterpret_cast<T*>(to);
      wide_ ? pick_as(static_cast<const int64_t*>(data_) + first, count, how, x, y)
            : pick_as(static_cast<const int32_t*>(data_) + first, count, how, x, y);
    };
    switch (how.width) {
      case 1: return as(uint8_t{});
      case 2: return as(uint16_t{});
      case 4: return as(uint32_t{});
      default: return as(uint64_t{});
    }
  }

 private:
  template <class Index, class T>
  static void pick_as(const Index* indices, size_t count, const Pick how, const T* x, T* y) {
    for (size_t i = 0; i < count; ++i, x += how.step) {
      int64_t index = indices[i];
      if (static_cast<uint64_t>(index) >= static_cast<uint64_t>(how.size)) [[unlikely]] {
        if (index >= 0 || index < -how.size) out_of_range("index", index, -how.size, how.size - 1);
        index += how.size;
      }
      y[i] = x[index * how.stride];
    }
  }

  [[noreturn]] static void out_of_range(const char* what, int64_t index, int64_t low,
                                        int64_t high) {
    bp::invalid(std::string(what) + " " + std::to_string(index) + " is out of range [" +
                std::to_string(low) + ", " + std::to_string(high) + "]");
  }

  const void* data_;
  bool wide_;
};

/// The bytes in the dimensions from `axis` on.
size_t bytes_from(bp::Value value, int64_t axis) {
  return elements_in(value, axis) * width_of(value.dtype());
}

void gather(bp::Call& call) {
  const bp::Value x = call.input(0);
  const Indices indices(call.input(1));
  const int64_t axis = from_front(call.get_int("axis"), x.rank());
  const int64_t size = x.dim(axis);
  const size_t count = call.input(1).size();
  const size_t cell = bytes_from(x, axis + 1);
  const size_t width = width_of(x.dtype());
  const char* from = x.data<char>();
  char* to = call.output(0).data<char>();
  machine_of(call).parallel_ranges(
      elements_in(x, 0, axis) * count, grain_for_bytes(cell), [&](size_t at, size_t end, size_t) {
        for (size_t row = at / count, i = at % count; at < end; ++row, i = 0) {
          if (cell == width) {
            const size_t run = std::min(count - i, end - at);
            indices.pick(i, run, {width, size, 1}, from + (row * size * width), to + (at * width));
            at += run;
            continue;
          }
          for (; i < count && at < end; ++i, ++at) {
            const size_t source = (row * size) + indices.along(i, size);
            copy_bytes(to + (at * cell), from + (source * cell), cell);
          }
        }
      });
}

/// Rows of a matrix that is quantised in blocks along them.
class GatherBlockQuantized {
 public:
  static void check(bp::Call& call) {
    if (call.input(2).rank() != 2 || call.get_int("gather_axis") % 2 != 0 ||
        call.get_int("quantize_axis") % 2 == 0) {
      bp::refuse("cpu gathers the rows of a matrix, with blocks along them");
    }
  }

  explicit GatherBlockQuantized(bp::Call& call)
      : bits_(call.input(0).dtype() == DType::u8 ? call.get_int("bits") : 4),
        block_(call.get_int("block_size")) {
    // In this form the table is also an output layer's weights, so both read one packed copy.
    const bp::Value table = call.input(0);
    if (table.rank() != 3 || table.dim(2) * 8 != static_cast<int64_t>(block_ * bits_)) return;
    const BlockSource source{table,
                             call.input(2),
                             call.input(3),
                             table.dim(1) * block_,
                             static_cast<size_t>(table.dim(0)),
                             block_,
                             bits_};
    if (!source.can_pack()) return;
    packed_ = pack_block_weights(call, source);
    call.packed(source.codes);
    call.packed(source.scales);
  }

  void run(bp::Call& call) const {
    const Indices indices(call.input(1));
    const size_t length = call.output(0).dim(-1);
    const auto gather_rows = [&](size_t begin, size_t end, size_t) {
      for (size_t i = begin; i < end; ++i) {
        const size_t row = indices.along(i, call.input(0).dim(0));
        float* to = call.output(0).data<float>() + (i * length);
        packed_.memory ? packed_.dequantize(row, to) : dequantize(call, row, length, to);
      }
    };
    machine_of(call).parallel_ranges(call.input(1).size(), grain_for(2 * length), gather_rows);
  }

 private:
  void dequantize(const bp::Call& call, size_t row, size_t length, float* to) const {
    const bool in_bytes = call.input(0).dtype() == DType::u8;
    const int sign = call.input(0).dtype() == DType::i4 ? 8 : 0;
    const auto code = [&](const uint8_t* codes, size_t count, size_t i) {
      const size_t bit = (row * round_up(count * bits_, in_bytes ? 8 : 4)) + (i * bits_);
      return (((codes[bit / 8] >> (bit % 8)) & ((1 << bits_) - 1)) ^ sign) - sign;
    };
    const uint8_t* codes = call.input(0).data<uint8_t>();
    const uint8_t* zeros = call.input(3).data<uint8_t>();
    const size_t blocks = ceil_div(length, block_);
    for (size_t block = 0; block < blocks; ++block) {
      const float scale = call.input(2).data<float>()[(row * blocks) + block];
      const int zero = zeros != nullptr ? code(zeros, blocks, block)
                       : in_bytes       ? 1 << (bits_ - 1)
                                        : 0;
      for (size_t i = block * block_; i < std::min(length, (block + 1) * block_); ++i) {
        to[i] = static_cast<float>(code(codes, length, i) - zero) * scale;
      }
    }
  }

  size_t bits_;
  size_t block_;
  BlockWeights packed_;
};

struct GatherElements {
  /// Over the indices, with the data's offsets but for the gathered axis.
  Walk specialize(bp::Call& call) const {
    const bp::Value x = call.input(0);
    const int64_t axis = from_front(call.get_int("axis"), x.rank());
    for (int other = 0; other < x.rank(); ++other) {
      if (other != axis && call.input(1).dim(other) > x.dim(other)) {
        bp::invalid("the indices are larger than the data along axis " + std::to_string(other));
      }
    }
    Shape strides = dense_strides(shape_of(x));
    strides[axis] = 0;
    return {shape_of(call.input(1)), {strides}};
  }

  void run(bp::Call& call, const Walk& walk) const {
    const bp::Value x = call.input(0);
    const Indices indices(call.input(1));
    const int64_t axis = from_front(call.get_int("axis"), x.rank());
    const size_t width = width_of(x.dtype());
    const Pick how{width, x.dim(axis), elements_in(x, axis + 1),
                   static_cast<size_t>(walk.inner().strides[0])};
    const char* from = x.data<char>();
    char* to = call.output(0).data<char>();
    machine_of(call).parallel_ranges(walk.size(), grain_for(2), [&](size_t at, size_t end, size_t) {
      walk.for_each(at, end, [&](const Walk::Offsets& offsets, size_t position, size_t count) {
        indices.pick(position, count, how, from + (offsets[0] * width), to + (position * width));
      });
    });
  }
};

/// The cell of the data that one tuple of indices names, within a batch.
size_t locate(bp::Value x, const Indices& indices, size_t tuple, int64_t length, size_t batch,
              int64_t first_axis) {
  for (int64_t i = 0; i < length; ++i) {
    const int64_t size = x.dim(first_axis + i);
    batch = (batch * size) + indices.along((tuple * length) + i, size);
  }
  return batch;
}

void gather_nd(bp::Call& call) {
  const bp::Value x = call.input(0);
  const bp::Value tuples = call.input(1);
  const Indices indices(tuples);
  const int64_t batch_axes = call.get_int("batch_dims");
  const int64_t length = tuples.dim(-1);
  const size_t each = elements_in(tuples, batch_axes, tuples.rank() - 1);
  const size_t cell = bytes_from(x, batch_axes + length);
  const bool shared = elements_in(x, 0, batch_axes) == 1;
  char* to = call.output(0).data<char>();
  machine_of(call).parallel_ranges(
      elements_in(tuples, 0, batch_axes) * each, grain_for_bytes(cell),
      [&](size_t at, size_t end, size_t) {
        for (; at < end; ++at) {
          const size_t source = locate(x, indices, at, length, shared ? 0 : at / each, batch_axes);
          copy_bytes(to + (at * cell), x.data<char>() + (source * cell), cell);
        }
      });
}

void scatter_nd(bp::Call& call) {
  const bp::Value y = call.output(0);
  const bp::Value tuples = call.input(1);
  const Indices indices(tuples);
  const int64_t length = tuples.dim(-1);
  const size_t cell = bytes_from(y, length);
  const char* updates = call.input(2).data<char>();
  std::memcpy(y.data(), call.input(0).data(), y.bytes());
  for (size_t i = 0, count = elements_in(tuples, 0, tuples.rank() - 1); i < count; ++i) {
    copy_bytes(y.data<char>() + (locate(y, indices, i, length, 0, 0) * cell), updates + (i * cell),
               cell);
  }
}

void embedding_bag(bp::Call& call) {
  constexpr int64_t kRowsAhead = 8;
  const Machine& machine = machine_of(call);
  const Indices indices(call.input(1));
  const Indices offsets(call.input(2));
  const auto count = static_cast<int64_t>(call.input(1).size());
  const int64_t rows = call.input(0).dim(0);
  const size_t width = call.input(0).dim(1);
  const size_t bags = call.output(0).dim(0);
  const float* weights = call.input(0).data<float>();
  const std::string_view mode = call.get_string("mode");
  const Loop combine = vector_loop(machine, mode == "max" ? "Max" : "Add");
  const Loop divide = mode == "mean" ? vector_loop(machine, "Div") : nullptr;
  const size_t grain = grain_for(width * ((count / bags) + 1));
  machine.parallel_ranges(bags, grain, [&](size_t bag, size_t end, size_t) {
    for (; bag < end; ++bag) {
      const int64_t first = offsets.within(bag, 0, count, "offset");
      const int64_t last = offsets.within(bag + 1, first, count, "offset");
      float* y = call.output(0).data<float>() + (bag * width);
      if (first == last) std::fill_n(y, width, 0.0F);
      for (int64_t i = first; i < last; ++i) {
        const float* row = weights + (indices.within(i, 0, rows - 1) * width);
        const int64_t ahead = indices[std::min(i + kRowsAhead, count - 1)];
        const float* upcoming = weights + (std::clamp<int64_t>(ahead, 0, rows - 1) * width);
        for (size_t at = 0; at < width; at += 16) __builtin_prefetch(upcoming + at);
        if (i == first) std::copy_n(row, width, y);
        if (i != first) combine({{y, row}, {1, 1}, y, width, {}});
      }
      const auto size = static_cast<float>(last - first);
      if (divide != nullptr && size > 1) divide({{y, &size}, {1, 0}, y, width, {}});
    }
  });
}

}  // namespace

void declare_gathers(bp::Plugin& plugin) {
  const bp::DTypes indices = {DType::i32, DType::i64};
  plugin.op("Gather", kMovable, gather).types(indices);
  plugin.op<GatherBlockQuantized>("GatherBlockQuantized", {DType::u8, DType::u4, DType::i4})
      .types(indices)
      .types({DType::f32});
  plugin.op<GatherElements>("GatherElements", kMovable).types(indices);
  plugin.op("GatherND", kMovable, gather_nd).types(indices);
  plugin.op("ScatterND", kMovable, scatter_nd).types(indices).check([](bp::Call& call) {
    if (call.get_string("reduction") != "none") bp::refuse("it has a reduction");
  });
  plugin.op("EmbeddingBag", {DType::f32}, embedding_bag).types(indices);
}

}  // namespace backplane::cpu
