// The one place that knows how each dtype is stored. Kernels compute in two wide types, double and
// int64_t (which holds a u64's bits), and results are rounded or wrapped once, as they are stored.
#pragma once

#include <type_traits>

#include "reference/task.hpp"

namespace reference {

using Reals = std::vector<double>;
using Ints = std::vector<int64_t>;

/// True for bool too.
bool is_integer(DType dtype);
bool is_signed(DType dtype);
/// The finite range of a dtype. Approximate for 64-bit integers.
double lowest(DType dtype);
double highest(DType dtype);
/// The value that a floating-point dtype would store.
double round_to(DType dtype, double value);
/// Rounds toward zero. NaN gives 0, and values beyond int64_t give its limits.
int64_t to_int(double value);

/// Reads `count` elements that are `step` apart.
void load(Value from, Index first, Index count, double* to, Index step = 1);
void load(Value from, Index first, Index count, int64_t* to, Index step = 1);
/// Writes `count` elements that are `step` apart. Does nothing if the output is left out.
void store(Value to, Index first, Index count, const double* from, Index step = 1);
void store(Value to, Index first, Index count, const int64_t* from, Index step = 1);
/// Moves elements between tensors whose dtypes have one width, without converting them.
void move_elements(Value to, Index to_first, Value from, Index from_first, Index count,
                   Index to_step = 1, Index from_step = 1);
void fill_with_zeros(Value to);

/// The number of elements; 0 if the value is left out.
Index count(Value value);
/// Every element; none if the value is left out.
Reals reals(Value value);
Ints ints(Value value);
/// Every element, or `size` times `absent` if the value is left out.
Reals reals_or(Value value, Index size, double absent);
/// The first element, if there is one.
double real_scalar(Value value, double absent = 0);
int64_t int_scalar(Value value, int64_t absent = 0);
/// Writes every element. Does nothing if the output is left out.
void write(Value to, const Reals& from);
void write(Value to, const Ints& from);
/// Reads integers that are ordered as the elements are. NaN comes last, and the zeros are equal.
void load_keys(Value from, Index first, Index count, int64_t* to, Index step = 1);

template <class T>
std::vector<T> read(Value value) {
  if constexpr (std::is_same_v<T, double>) {
    return reals(value);
  } else {
    return ints(value);
  }
}

/// Calls `body(first, piece)` with a vector for each short piece of [0, count), so that a kernel
/// need not widen a whole tensor.
template <class T, class Body>
void for_pieces(Index count, const Body& body) {
  constexpr Index kPiece = 4096;
  std::vector<T> piece;
  for (Index first = 0; first < count; first += kPiece) {
    piece.resize(count - first < kPiece ? count - first : kPiece);
    body(first, piece);
  }
}

/// Arithmetic on the wide types. Integers wrap.
inline double plus(double a, double b) { return a + b; }
inline double times(double a, double b) { return a * b; }
inline int64_t plus(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
inline int64_t times(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}
/// NaN wins both.
inline double larger(double a, double b) { return a < b || __builtin_isnan(b) ? b : a; }
inline double smaller(double a, double b) { return b < a || __builtin_isnan(b) ? b : a; }
/// Whether `a < b` as integers of this dtype.
inline bool precedes(DType dtype, int64_t a, int64_t b) {
  return dtype == DType::u64 ? static_cast<uint64_t>(a) < static_cast<uint64_t>(b) : a < b;
}

/// A kernel that computes in the wide type of input 0: `by_dtype<f<double>, f<int64_t>>`.
template <void (*Real)(const Task&), void (*Integer)(const Task&)>
void by_dtype(const Task& task) {
  (is_integer(task.input(0).dtype()) ? Integer : Real)(task);
}

}  // namespace reference
