// Kernels that work along time. A launch is one step of a recurrent cell or one pass of a Fourier
// transform, and reads only what earlier launches wrote.
#pragma once

#include "map.cuh"
#include "sequence_params.hpp"

namespace bp_cuda {

BP_DEVICE float apply(const Gate& gate, float x) {
  switch (gate.kind) {
    case Gate::Kind::sigmoid: return sigmoid(x);
    case Gate::Kind::tanh: return tanhf(x);
    case Gate::Kind::relu: return maximum(x, 0.0F);
    default: return saturate_unit((gate.alpha * x) + gate.beta);
  }
}

BP_DEVICE float or_zero(const float* values, int64_t i) {
  return values == nullptr ? 0 : values[i];
}

/// One hidden unit of one sequence at this step.
struct Unit {
  int64_t direction, index;
  int64_t state;            // Its offset in each of the states.
  float input[kMostGates];  // What the input and the state add to each gate, with their biases.
  float recurrent[kMostGates];
};

/// Gives the next hidden state. The gates are in ONNX's order.
BP_DEVICE float run_cell(const StepParams& p, const Unit& u, float& cell) {
  const Gate* functions = p.functions[u.direction];
  const auto gate = [&](int function, float x) {
    return apply(functions[function], minimum(maximum(x, -p.clip), p.clip));
  };
  if (p.kind == Cell::plain) return gate(0, u.input[0] + u.recurrent[0]);
  if (p.kind == Cell::gru) {
    const float hidden = or_zero(p.hidden, u.state);
    const float reset = p.part == StepPart::rest ? 1 : gate(0, u.input[1] + u.recurrent[1]);
    if (p.part == StepPart::reset) return reset * hidden;
    const float update = gate(0, u.input[0] + u.recurrent[0]);
    return ((1 - update) * gate(1, u.input[2] + (reset * u.recurrent[2]))) + (update * hidden);
  }
  const auto peeping = [&](int g) {
    const float peephole = or_zero(p.peepholes, (((3 * u.direction) + g) * p.size) + u.index);
    return gate(0, u.input[g] + u.recurrent[g] + (peephole * cell));
  };
  cell = or_zero(p.cell, u.state);
  const float input = peeping(0);
  const float forget = p.input_forget ? 1 - input : peeping(2);
  cell = (forget * cell) + (input * gate(1, u.input[3] + u.recurrent[3]));
  return peeping(1) * apply(functions[2], cell);
}

/// Neighbouring units of work are the same hidden unit in other sequences, and share its weights.
BP_DEVICE void recurrent_step(const StepParams& p) {
  const int gates = static_cast<int>(p.kind);
  const int lane = thread_index() % p.lanes;
  const int64_t item = ((block_index() * block_size()) + thread_index()) / p.lanes;
  const int64_t b = item % p.batch;
  Unit u{item / p.batch / p.size, item / p.batch % p.size, 0, {}, {}};
  const int64_t slot =
      p.batch_first ? (b * p.directions) + u.direction : (u.direction * p.batch) + b;
  int64_t length = u.direction >= p.directions ? 0 : p.lengths == nullptr ? p.steps : p.lengths[b];
  if (length < 0 || length > p.steps) {
    *p.fault = Fault::sequence;
    length = 0;
  }
  const bool active = p.step < length;
  BP_UNROLL
  for (int g = 0; g < kMostGates; ++g) {
    const float* state = p.part == StepPart::rest && g == 2 ? p.reset_hidden : p.hidden;
    float sum = 0;
    if (active && g < gates && state != nullptr) {
      const float* row = p.weights + (((((u.direction * gates) + g) * p.size) + u.index) * p.size);
      for (int64_t j = lane; j < p.size; j += p.lanes) sum += row[j] * state[(slot * p.size) + j];
    }
    // Idle threads get here too, so the whole warp takes part.
    if (g < gates) u.recurrent[g] = across_lanes(sum, p.lanes, Sum{});
  }
  if (!active || lane != 0) return;

  const int64_t time = p.reverse || u.direction == 1 ? length - 1 - p.step : p.step;
  const int64_t token = p.batch_first ? (b * p.steps) + time : (time * p.batch) + b;
  const int64_t width = gates * p.size;
  BP_UNROLL
  for (int g = 0; g < kMostGates; ++g) {
    if (g >= gates) continue;
    const int64_t at = (g * p.size) + u.index;
    u.input[g] = p.inputs[(((token * p.directions) + u.direction) * width) + at] +
                 or_zero(p.bias, (2 * u.direction * width) + at);
    u.recurrent[g] += or_zero(p.bias, (((2 * u.direction) + 1) * width) + at);
  }
  u.state = (slot * p.size) + u.index;
  float cell = 0;
  const float hidden = run_cell(p, u, cell);
  if (p.part == StepPart::reset) {
    p.reset_hidden[u.state] = hidden;
    return;
  }
  p.next_hidden[u.state] = hidden;
  p.next_cell[u.state] = cell;
  const int64_t row =
      p.batch_first ? (token * p.directions) + u.direction : (time * p.directions * p.batch) + slot;
  if (p.out != nullptr) p.out[(row * p.size) + u.index] = hidden;
  if (p.step != length - 1) return;
  if (p.last_hidden != nullptr) p.last_hidden[u.state] = hidden;
  if (p.last_cell != nullptr) p.last_cell[u.state] = cell;
}

struct Complex {
  float real, imaginary;
};

BP_DEVICE Complex load_complex(const FourierParams& p, int64_t start, int64_t index) {
  const bool mirror = p.mirrored && index > p.length / 2;
  if (mirror) index = p.length - index;
  if (index >= p.from.length) return {0, 0};
  const int64_t at = start + (index * p.from.step);
  const float weight = p.window.data == nullptr ? 1 : load_real(p.window, index);
  const float imaginary = p.from.complex ? load_real(p.in, at + 1) : 0;
  return {weight * load_real(p.in, at), weight * (mirror ? -imaginary : imaginary)};
}

/// A thread makes one number of one line.
BP_DEVICE void fourier_pass(const FourierParams& p) {
  constexpr float turn = 6.283185307179586F;
  const int64_t period = p.done * p.radix;
  const int64_t apart = p.length / p.radix;
  const float unit = (p.inverse ? turn : -turn) / static_cast<float>(period);
  for_each(p.walk.count * p.to.length, [&](int64_t i) {
    const int64_t k = i % p.to.length;
    int64_t start[2];
    locate(p.walk, i / p.to.length, start);
    const int64_t first = (k / period * p.done) + (k % p.done);
    const int64_t frequency = k % period;
    Total<float> real;
    Total<float> imaginary;
    // The phase is a whole number, and within half a turn of zero when it becomes an angle.
    BP_NO_UNROLL
    for (int64_t q = 0, phase = 0; q < p.radix; ++q) {
      const Complex x = load_complex(p, start[0], first + (q * apart));
      const float angle = unit * static_cast<float>(2 * phase > period ? phase - period : phase);
      const Complex root{cosf(angle), sinf(angle)};
      real.add((x.real * root.real) - (x.imaginary * root.imaginary));
      imaginary.add((x.real * root.imaginary) + (x.imaginary * root.real));
      phase += frequency - (phase + frequency >= period ? period : 0);
    }
    const int64_t at = start[1] + (k * p.to.step);
    store(p.out, at, real.value * p.scale);
    if (p.to.complex) store(p.out, at + 1, imaginary.value * p.scale);
  });
}

BP_DEVICE void reverse_sequences(const ShiftParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t length = p.amounts[i / p.batch_step % p.batch];
    const int64_t time = i / p.time_step % p.times;
    const bool valid = length >= 0 && length <= p.times;
    if (!valid) *p.fault = Fault::sequence;
    const int64_t shift = valid && time < length ? length - 1 - (2 * time) : 0;
    move(p.width, p.to, i, p.from, i + (shift * p.time_step));
  });
}

BP_DEVICE void update_sequences(const ShiftParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t start = p.amounts == nullptr ? 0 : p.amounts[i / p.batch_step % p.batch];
    const bool valid = start >= 0 && (p.circular || start <= p.times - p.added);
    if (!valid) *p.fault = Fault::index;
    const int64_t line = i / p.time_step;
    const int64_t step = ((line % p.times) - (start % p.times) + p.times) % p.times;
    const bool fresh = valid && step < p.added;
    const int64_t update = (((line / p.times * p.added) + step) * p.time_step) + (i % p.time_step);
    move(p.width, p.to, i, fresh ? p.updates : p.from, fresh ? update : i);
  });
}

}  // namespace bp_cuda
