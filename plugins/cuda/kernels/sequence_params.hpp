// The arguments of the kernels that work along time: recurrent cells, Fourier transforms, and the
// ops that move elements of each sequence by its own amount.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// The value is the number of gates.
enum class Cell : int32_t { plain = 1, gru = 3, lstm = 4 };
constexpr int kMostGates = 4;

struct Gate {
  enum class Kind : int32_t { sigmoid, tanh, relu, hard_sigmoid } kind;
  float alpha, beta;
};

/// A GRU that resets before its product takes two launches for a step.
enum class StepPart : int32_t { whole, reset, rest };

/// One step of every direction and sequence, in f32. States are laid out as Y_h is, and a null one
/// is zeros. `lanes` threads, a power of two within a warp, share each unit's sums.
struct StepParams {
  const float* inputs;  // X times W, as [token, direction, gate, unit].
  const float *weights, *bias, *peepholes;
  const int32_t* lengths;
  const float *hidden, *cell;
  float *next_hidden, *next_cell, *reset_hidden;
  float *out, *last_hidden, *last_cell;
  int64_t step, steps, batch, directions, size;
  Gate functions[2][3];
  Cell kind = Cell::plain;
  StepPart part;
  int lanes;
  float clip;
  bool batch_first, reverse, input_forget;
  Fault* fault;
};

/// Where the complex numbers of the lines are, in elements. A line's start is in the walk.
struct Signals {
  int64_t step, length;  // Reading past `length` gives zeros, and nothing is written there.
  bool complex;
};

/// One pass of Stockham's transform, which combines `radix` transforms of length `done`. The walk
/// covers the lines, and its operands are `in` and `out`.
struct FourierParams {
  Walk walk;
  Source in, window;
  Sink out;
  Signals from, to;
  int64_t length, done, radix;
  float scale;
  bool inverse;
  bool mirrored;  // The second half of the input is the conjugate of the first.
};

/// An element's sequence is its position / batch_step % batch, and its time likewise. `amounts` has
/// the length of each to reverse, or where its `added` steps of `updates` start; null means 0.
struct ShiftParams {
  const void *from, *updates;
  const int64_t* amounts;
  void* to;
  int64_t count, batch, batch_step, times, time_step, added;
  int width;
  bool circular;
  Fault* fault;
};

}  // namespace bp_cuda
