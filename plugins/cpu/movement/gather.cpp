// Ops that read where a tensor of indices says.
#include "base/copy.hpp"
#include "elementwise/loops.hpp"
#include "families.hpp"
#include "matmul/block_weights.hpp"
#include "movement/indices.hpp"

namespace backplane::cpu {
namespace {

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
  Walk specialize(bp::Call& call) const { return walk_over_indices(call); }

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
  plugin.op("EmbeddingBag", {DType::f32}, embedding_bag).types(indices);
}

}  // namespace backplane::cpu
