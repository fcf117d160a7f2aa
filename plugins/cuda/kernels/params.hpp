// The one argument that each kernel takes. Host and device code share this file.
#pragma once

#include <backplane/plugin.h>

#include <cstddef>
#include <cstdint>

namespace bp_cuda {

constexpr int kWarp = 32;
/// The most threads that any kernel is launched with.
constexpr int kBlock = 256;
/// The highest rank of a tensor.
constexpr int kMaxRank = 8;

/// Device memory to read. `data` is null for an optional operand that is absent.
struct Source {
  const void* data;
  bp_dtype type;
};

/// Device memory to write.
struct Sink {
  void* data;
  bp_dtype type;
};

/// What a kernel found wrong with its data. It skips the access, and the next wait reports it.
enum class Fault : int32_t { none, index, offsets, zero_divisor, block, lengths, sequence, region };

/// Maps a position in a row-major shape to an element of each of up to three operands.
struct Walk {
  static constexpr int kAxes = 2 * kMaxRank;  // Tile splits each axis in two.
  int64_t count;
  int rank;
  int64_t extent[kAxes];
  int64_t stride[3][kAxes];
};

// clang-format off
enum class MapOp : int32_t {
  copy, abs, neg, sign, relu, floor, ceil, round, sqrt, reciprocal, exp, log, tanh, sigmoid, erf,
  sin, cos, softplus, gelu, gelu_tanh, leaky_relu, elu, hard_sigmoid, hard_swish, swish, is_nan,
  is_inf, scale, add, sub, mul, div, pow, mod, fmod, max, min, prelu, equal, less, less_equal, greater,
  greater_equal, logical_not, logical_and, logical_or, logical_xor, where, clip,
  tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh, expm1, log1p, celu, mish, shrink,
  thresholded_relu, bit_not, bit_and, bit_or, bit_xor, shift_left, shift_right
};
// clang-format on

struct MapParams {
  Walk walk;
  Source in[3];
  Sink out;
  MapOp op;
  float alpha, beta;
  Fault* fault;
};

enum class Activation : int32_t { none, relu, gelu, gelu_tanh };

/// data = activation(data + bias[column] + residual), for what a library could not fuse.
struct EpilogueParams {
  Sink data;
  Source bias, residual;
  int64_t count, columns;
  Activation activation;
  bool quads;  // Every pointer and row is aligned to four elements.
};

/// Operand 0 of the walk is `from` and operand 1 is `to`, in units of `width` bytes.
struct CopyParams {
  Walk walk;
  const void* from;
  void* to;
  int width;
};

struct FillParams {
  void* to;
  int64_t count;
  uint64_t bits;
  int width;
};

struct RangeParams {
  Sink out;
  int64_t count, integer_start, integer_delta;
  double start, delta;
};

enum class PadMode : int32_t { constant, edge, reflect, wrap };

/// `from` and `in_extent` describe what is left of the input once negative pads have cropped it.
struct PadParams {
  const void* from;
  const void* value;  // Null means zero.
  void* to;
  int64_t count;
  int rank, width;
  int64_t out_extent[kMaxRank], in_extent[kMaxRank], in_stride[kMaxRank], before[kMaxRank];
  PadMode mode;
};

struct TriluParams {
  const void* from;
  void* to;
  int64_t count, rows, columns, diagonal;
  int width;
  bool upper;
};

/// The walk covers the output. Its operand 0 is the data without the indexed axes, and operand 1
/// the first of `depth` indices, each of which picks along one axis.
struct GatherParams {
  Walk walk;
  const void* from;
  Source indices;
  void* to;
  int width, depth;
  int64_t extent[kMaxRank], stride[kMaxRank];
  Fault* fault;
};

// clang-format off
enum class ReduceOp : int32_t {
  sum, mean, max, min, prod, l1, l2, sum_square, log_sum, log_sum_exp, arg_max, arg_min
};
// clang-format on

/// A block makes kBlock / parts outputs, and `parts` threads share each.
struct ReduceParams {
  Walk kept, reduced;
  Source in;
  Sink out;
  ReduceOp op;
  int parts;
  bool adjacent_parts;  // Neighbouring threads share an output, as memory order asks.
  bool last_index;
};

/// One block for each line of a tensor seen as [outer, length, inner].
struct LineParams {
  Source in;
  Sink out;
  int64_t length, inner;
  bool log;                 // Softmax
  bool exclusive, reverse;  // Scans
  ReduceOp op;              // What a scan accumulates, and LpNormalization's norm.
};

/// One block for each row. Element c of row r takes scale[r % groups * group_step + c / repeat].
struct NormParams {
  Source in, residual, scale, bias;
  Sink sum;  // in + residual. Its type is set even when nothing reads it.
  Sink out, converted, mean, inverse_deviation;
  int64_t length, groups, group_step, repeat;
  float epsilon;
  bool centre;
  bool quads;
};

/// A sliding window over depth, height and width. Axes that an op lacks have extent 1.
struct Window {
  int32_t in[3], out[3], kernel[3], stride[3], dilation[3], before[3], after[3];
};

struct PoolParams {
  Source in;
  Sink out;
  Window window;
  int64_t count, channels;  // A channels-first tensor is a batch of one-channel images.
  bool average, count_padding;
  int power;         // LpPool's, or 0.
  int64_t* indices;  // MaxPool's, or null.
};

/// Channels last; weights are [filter, depth, height, width, channel].
struct ConvParams {
  Source in, weights, bias, residual;
  Sink out;
  Window window;
  int64_t count, channels, filters, groups;
  Activation activation;
};

/// A [batch, head, position, size] view whose last axis is dense. Strides are in elements.
struct Heads {
  void* data;
  int64_t batch, head, position;
};

/// Limits of the attention kernels, and the tile that one block computes.
constexpr int kMaxHeadSize = 256;
constexpr int kPlainQueries = 8;
constexpr int kTensorQueries = 16;
constexpr int kValueTile = 64;
constexpr int kKeyTile = kWarp;

/// Broadcast to [batch, head, query, key].
struct ScoreMask {
  Source source;
  int64_t stride[4];
};

struct AttentionParams {
  Heads q, k, v, out;
  bp_dtype type;
  ScoreMask mask, product_mask;
  const int64_t* lengths;  // Of the keys in each batch entry, or null.
  int heads, heads_per_key, queries, keys, past, head_size, value_size;
  int left, right;  // How far a query sees on each side; negative for no bound.
  float scale, softcap;
  bool quads, nan_if_hidden, zero_if_nan;
};

/// The walk covers [batch, head, position]; its operands are the data, and the row of the tables.
struct RotaryParams {
  Walk walk;
  Source in, cos, sin, positions;
  Sink out;
  int64_t head_size, pairs, table_rows;
  bool interleaved;
  Fault* fault;
};

enum class BagMode : int32_t { sum, mean, max };

struct BagParams {
  Source weights, indices, offsets;
  Sink out;
  int64_t bags, rows, columns, num_indices;
  BagMode mode;
  Fault* fault;
};

}  // namespace bp_cuda
