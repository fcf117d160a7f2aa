// Attention over the keys and values of one head, on one thread. Queries go through in small
// blocks, so the scores stay in the cache and memory grows only with the number of keys.
#pragma once

#include <optional>

#include "attention/scores.hpp"
#include "matmul/blocks.hpp"

namespace backplane::cpu {

/// Which keys each query sees, and how its scores are formed.
struct Scoring {
  float scale = 1;
  float softcap = 0;
  /// Query i sees keys from position + i - left to position + i + right. Negative: no bound.
  int64_t position = 0;
  int64_t left = -1;
  int64_t right = -1;
  /// Keys from here on are masked.
  size_t limit = 0;
  /// Optional: [queries, keys] of bool or floats. A stride of 0 broadcasts.
  Matrix mask;
  /// Likewise. Where it is 0, so is the product of the query and the key.
  Matrix product_mask;
  /// Optional: for each key, its column of the masks, which must be f32 or bool. Query i then has
  /// the row `places[position + i]`.
  const int64_t* places = nullptr;
  /// The op's attributes of these names.
  bool nan_if_hidden = false;
  bool zero_if_nan = false;
};

class Head {
 public:
  /// Sizes, and where each part lies in one thread's scratch memory.
  struct Layout {
    Arithmetic arithmetic = Arithmetic::f32;
    /// Whether there are enough queries to repay packing the keys and values.
    bool packs = true;
    size_t key_steps = 0;
    size_t padded_keys = 0;
    size_t score_stride = 0;  ///< In elements, for `scores` and `weights`.
    size_t keys = 0;
    size_t values = 0;
    size_t scores = 0;
    size_t weights = 0;
    size_t masks[2] = {};  ///< A row of each of the two, as f32.
    size_t bytes = 0;
  };

  /// `queries` counts all that meet these keys. For bf16, `key_size` must be even.
  static Layout lay_out(const Machine& machine, DType dtype, size_t queries, size_t keys,
                        size_t key_size, size_t value_size);

  /// Every matrix has a row for each token, and dense rows.
  Head(const Machine& machine, const Layout& layout, std::byte* scratch, const Matrix& keys,
       const Matrix& values);

  /// Names the keys and values of the head that comes next, to be fetched meanwhile.
  void expect(const Matrix& keys, const Matrix& values) { upcoming_ = {keys, values}; }
  void attend(const Matrix& queries, const Scoring& scoring, const Matrix& y);

 private:
  struct Range {
    size_t begin;
    size_t end;
  };

  void pack_keys();
  void pack_values();
  void attend_singly(const Matrix& queries, const Scoring& scoring, const Matrix& y);
  void attend_block(const Matrix& queries, size_t first, const Scoring& scoring, const Matrix& y);
  /// Takes a block's rows through one panel, and meanwhile fetches the next.
  void multiply(Tile tile, size_t rows, size_t columns, const void* upcoming) const;
  /// The keys that these queries must meet. It starts on a panel.
  Range range_of(const Scoring& scoring, size_t first, size_t last);
  /// The products of a block of queries with those keys.
  void score(const Matrix& queries, Range keys);
  /// The products of the block's weights with their values.
  void blend(const float* factors, Range keys, const Matrix& y);
  /// Makes the weights of one query from row `slot` of the scores, and returns their factor.
  float weigh(const Scoring& scoring, size_t query, size_t slot, Range keys);
  /// A query's row of the mask, or for 1 of the product mask, as f32, where false is minus
  /// infinity. Null if there is no such mask.
  const float* mask_row(const Scoring& scoring, size_t which, size_t query);

  template <class T>
  T* at(size_t offset) const {
    return reinterpret_cast<T*>(scratch_ + offset);
  }

  const Machine& machine_;
  const TileKernels& tiles_;
  const BlockOps& blocks_;
  const ScoreOps& scores_;
  const Layout& layout_;
  std::byte* scratch_;
  Matrix keys_;
  Matrix values_;
  std::array<Matrix, 2> upcoming_;
  /// The rows that the masks in scratch memory were made from.
  const void* converted_[2] = {};
  std::optional<bool> finite_values_;
};

}  // namespace backplane::cpu
