// RNN, GRU and LSTM.
#include <strings.h>

#include <algorithm>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/unary.hpp"
#include "reference/product.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

struct Activation {
  const char* name;
  int parameters = 0;  ///< 1 if it takes an alpha, and 2 if a beta too.
  Unary::Parameters values = {};
  /// Null if it is the op of that name.
  double (*function)(double, Unary::Parameters) = nullptr;

  double operator()(double x) const { return function(x, values); }
};

constexpr Activation kActivations[] = {
    {"Affine", 2, {1, 0}, [](double x, Unary::Parameters p) { return p.a * x + p.b; }},
    {"Elu", 1, {1}},
    {"HardSigmoid", 2, {0.2, 0.5}},
    {"LeakyRelu", 1, {0.01}},
    {"Relu"},
    {"ScaledTanh",
     2,
     {1, 1},
     [](double x, Unary::Parameters p) { return p.a * std::tanh(p.b * x); }},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", 1, {1}},
};

Activation find_activation(const char* name) {
  for (Activation known : kActivations) {
    if (strcasecmp(known.name, name) != 0) continue;
    if (known.function == nullptr) known.function = find_unary(known.name)->real;
    return known;
  }
  invalid("`activations` names a function that recurrent ops do not have");
}

/// Those of one direction. Alphas and betas go in order to the functions that take them.
std::vector<Activation> activations_of(const Task& task, std::vector<const char*> names,
                                       size_t direction) {
  const size_t each = names.size();
  const auto given = task.get_strings("activations");
  const auto alphas = task.get_floats("activation_alpha");
  const auto betas = task.get_floats("activation_beta");
  if (!given.empty()) {
    if (given.size() < (direction + 1) * each) invalid("`activations` is too short");
    names.assign(given.begin(), given.begin() + (direction + 1) * each);
  }
  std::vector<Activation> all;
  size_t alpha = 0;
  size_t beta = 0;
  for (const char* name : names) {
    Activation& next = all.emplace_back(find_activation(name));
    if (next.parameters >= 1 && alpha < alphas.size()) next.values.a = alphas[alpha++];
    if (next.parameters >= 2 && beta < betas.size()) next.values.b = betas[beta++];
  }
  all.erase(all.begin(), all.end() - static_cast<Index>(each));
  return all;
}

/// One direction's part of an input whose first axis is the direction; zeros if it is left out.
Reals part_of(Value value, Index direction, Index size) {
  Reals part(size);
  if (value) load(value, direction * size, size, part.data());
  return part;
}

/// One direction's weights, transposed, so that a row of inputs times them gives all the gates.
Reals transposed_part(Value value, Index direction) {
  Reals part(extent(value, 1));
  load(value, View(value).permuted({0, 2, 1}), direction * std::ssize(part), std::ssize(part),
       part.data());
  return part;
}

struct State {
  Reals hidden;
  Reals cell;
};

/// The weights and functions of one direction.
struct Cell {
  Cell(const Task& task, Index direction, std::vector<const char*> default_activations)
      : size(task.input(2).dim(2)),
        width(task.input(2).dim(1)),
        w(transposed_part(task.input(1), direction)),
        r(transposed_part(task.input(2), direction)),
        bias(part_of(task.input(3), direction, 2 * width)),
        peepholes(part_of(task.input(7), direction, 3 * size)),
        functions(activations_of(task, std::move(default_activations), direction)),
        limit(task.get_float("clip", HUGE_VALF)),
        linear_before_reset(task.flag("linear_before_reset")),
        input_forget(task.flag("input_forget")) {}

  Reals from_input(const Reals& x) const { return project(x, w, 0); }
  Reals from_hidden(const Reals& hidden) const { return project(hidden, r, width); }
  double gate(size_t function, double x) const {
    return functions[function](smaller(larger(x, -limit), limit));
  }

  Index size;
  Index width;  ///< Of all the gates together.
  Reals w;
  Reals r;
  Reals bias;
  Reals peepholes;
  std::vector<Activation> functions;
  double limit;
  bool linear_before_reset;
  bool input_forget;

 private:
  Reals project(const Reals& row, const Reals& weights, Index first_bias) const {
    Reals gates(width);
    multiply(row.data(), weights.data(), gates.data(), 1, width, std::ssize(row));
    for (Index i = 0; i < width; ++i) gates[i] += bias[first_bias + i];
    return gates;
  }
};

void rnn_step(const Cell& cell, const Reals& x, State& state) {
  const Reals h = cell.from_hidden(state.hidden);
  for (Index i = 0; i < cell.size; ++i) state.hidden[i] = cell.gate(0, x[i] + h[i]);
}

/// The gates are in the order update, reset, hidden.
void gru_step(const Cell& cell, const Reals& x, State& state) {
  const Index n = cell.size;
  const Reals h = cell.from_hidden(state.hidden);
  Reals reset(n);
  for (Index i = 0; i < n; ++i) {
    reset[i] = cell.gate(0, x[n + i] + h[n + i]) *
               (cell.linear_before_reset ? h[2 * n + i] : state.hidden[i]);
  }
  if (!cell.linear_before_reset) {
    reset = cell.from_hidden(reset);
    reset.erase(reset.begin(), reset.begin() + 2 * n);
  }
  for (Index i = 0; i < n; ++i) {
    const double update = cell.gate(0, x[i] + h[i]);
    state.hidden[i] =
        (1 - update) * cell.gate(1, x[2 * n + i] + reset[i]) + update * state.hidden[i];
  }
}

/// The gates are in the order input, output, forget, cell.
void lstm_step(const Cell& cell, const Reals& x, State& state) {
  const Index n = cell.size;
  const Reals h = cell.from_hidden(state.hidden);
  for (Index i = 0; i < n; ++i) {
    double& c = state.cell[i];
    const auto peeping = [&](Index at) {
      return cell.gate(0, x[at] + h[at] + cell.peepholes[at] * c);
    };
    const double input = peeping(i);
    const double forget = cell.input_forget ? 1 - input : peeping(2 * n + i);
    c = forget * c + input * cell.gate(1, x[3 * n + i] + h[3 * n + i]);
    state.hidden[i] = peeping(n + i) * cell.functions[2](c);
  }
}

using Step = void (*)(const Cell&, const Reals& from_input, State&);

void run_sequence(const Task& task, const Cell& cell, Step step, Index direction, Index b,
                  Index length) {
  const Value x = task.input(0);
  const bool batch_first = task.flag("layout");
  const bool backwards = direction == 1 || task.get_string("direction") == "reverse";
  const Index directions = task.input(1).dim(0);
  const Index steps = x.dim(batch_first ? 1 : 0);
  const Index batch = x.dim(batch_first ? 0 : 1);
  const Index slot = batch_first ? b * directions + direction : direction * batch + b;
  State state{part_of(task.input(5), slot, cell.size), part_of(task.input(6), slot, cell.size)};
  Reals row(x.dim(2));
  for (Index i = 0; i < length; ++i) {
    const Index t = backwards ? length - 1 - i : i;
    const Index token = batch_first ? b * steps + t : t * batch + b;
    load(x, token * x.dim(2), x.dim(2), row.data());
    step(cell, cell.from_input(row), state);
    const Index out = batch_first ? token * directions + direction : t * directions * batch + slot;
    store(task.output(0), out * cell.size, cell.size, state.hidden.data());
  }
  if (length == 0) return;
  store(task.output(1), slot * cell.size, cell.size, state.hidden.data());
  store(task.output(2), slot * cell.size, cell.size, state.cell.data());
}

/// Outputs past a sequence's end are zeros, as is the last state of an empty sequence.
void recur(const Task& task, Step step, const std::vector<const char*>& default_activations) {
  const bool batch_first = task.flag("layout");
  const Index steps = task.input(0).dim(batch_first ? 1 : 0);
  const Index batch = task.input(0).dim(batch_first ? 0 : 1);
  Ints lengths = ints(task.input(4));
  lengths.resize(batch, steps);
  for (const Index length : lengths) check_range("sequence length", length, 0, steps);
  for (size_t i = 0; i < task.num_outputs(); ++i) fill_with_zeros(task.output(i));
  for (Index direction = 0; direction < task.input(1).dim(0); ++direction) {
    const Cell cell(task, direction, default_activations);
    task.for_ranges(batch, steps * cell.width, [&](Index begin, Index end) {
      for (Index b = begin; b < end; ++b) run_sequence(task, cell, step, direction, b, lengths[b]);
    });
  }
}

}  // namespace

void add_recurrent(Kernels& kernels) {
  kernels.add("GRU", [](const Task& t) { recur(t, gru_step, {"Sigmoid", "Tanh"}); });
  kernels.add("LSTM", [](const Task& t) { recur(t, lstm_step, {"Sigmoid", "Tanh", "Tanh"}); });
  kernels.add("RNN", [](const Task& t) { recur(t, rnn_step, {"Tanh"}); });
}

}  // namespace reference
