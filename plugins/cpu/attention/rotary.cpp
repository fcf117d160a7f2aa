// RotaryEmbedding.
#include "attention/scores.hpp"
#include "families.hpp"

namespace backplane::cpu {
namespace {

/// The row of the caches for a token. Leading dimensions of 1 broadcast.
size_t cache_row(const bp::Call& call, size_t batch, size_t token) {
  const bp::Value positions = call.input(3);
  const bp::Value by_token = positions ? positions : call.input(1);
  const size_t index = (batch % by_token.dim(0) * by_token.dim(1)) + (token % by_token.dim(1));
  if (!positions) return index;
  const int64_t position = positions.data<int64_t>()[index];
  if (position < 0 || position >= call.input(1).dim(0)) {
    bp::invalid("position_ids holds " + std::to_string(position) + ", and the caches have " +
                std::to_string(call.input(1).dim(0)) + " rows");
  }
  return position;
}

void rotary_embedding(bp::Call& call) {
  const bp::Value input = call.input(0);
  const bool joined = input.rank() == 3;
  const size_t heads = joined ? call.get_int("num_heads") : input.dim(1);
  const size_t tokens = input.dim(-2);
  const size_t size = input.dim(-1) / (joined ? heads : 1);
  const size_t turned = call.get_int("rotary_embedding_dim");
  const size_t pairs = (turned == 0 ? size : turned) / 2;
  const bool interleaved = call.get_int("interleaved") != 0;
  const size_t width = call.input(1).dim(-1);
  const auto rotate = score_ops(machine_of(call)).rotate;
  const auto body = [&](size_t begin, size_t end, size_t) {
    for (size_t item = begin; item < end; ++item) {
      const size_t batch = item / tokens;
      const size_t token = item % tokens;
      const size_t row = cache_row(call, batch, token) * width;
      for (size_t head = 0; head < heads; ++head) {
        const size_t at =
            size * (joined ? (item * heads) + head : (((batch * heads) + head) * tokens) + token);
        const float* x = input.data<float>() + at;
        float* y = call.output(0).data<float>() + at;
        rotate(x, size,
               {call.input(1).data<float>() + row, call.input(2).data<float>() + row, pairs,
                interleaved},
               y);
      }
    }
  };
  machine_of(call).parallel_ranges(input.dim(0) * tokens, grain_for(heads * size), body);
}

}  // namespace

void declare_rotary(bp::Plugin& plugin) {
  plugin.op("RotaryEmbedding", {DType::f32}, rotary_embedding).overwrites(0);
}

}  // namespace backplane::cpu
