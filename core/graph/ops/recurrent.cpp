// RNN, GRU and LSTM.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

void recurrent(Inference& in, int64_t gates, size_t activations) {
  enum : size_t { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };
  const int64_t directions = in.node.get_string("direction") == "bidirectional" ? 2 : 1;
  if (const auto found = in.node.attributes.find("activations");
      found != in.node.attributes.end()) {
    const size_t given = std::get<std::vector<std::string>>(found->second).size();
    in.require(given >= activations * directions, "it names {} activations, and needs {}", given,
               activations * directions);
  }
  const bool batch_first = in.flag("layout");
  const Dims& x = in.shape(kX, 3);
  const Dim& batch = x[batch_first ? 0 : 1];
  const Dim& length = x[batch_first ? 1 : 0];
  const Dim hidden =
      in.node.has("hidden_size") ? in.at_least("hidden_size", 0) : in.shape(kR, 3)[2];
  const Dims state =
      batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  in.expect(kW, {directions, hidden * gates, x[2]});
  in.expect(kR, {directions, hidden * gates, hidden});
  in.expect(kBias, {directions, hidden * (2 * gates)});
  in.expect(kLengths, {batch});
  in.expect(kInitialHidden, state);
  in.expect(kInitialCell, state);
  in.expect(kPeepholes, {directions, hidden * 3});
  in.set(0, batch_first ? Dims{batch, length, directions, hidden} : joined({length}, state));
  in.set(1, state);
  in.set(2, state);
}

#define BP_RECURRENT                                                                         \
  "activation_alpha:floats activation_beta:floats clip:float hidden_size:int layout:flag=0 " \
  "direction:string=forward|reverse|bidirectional "

constexpr const char* kOneState =
    "X:T W:T R:T B:T? sequence_lens:i32? initial_h:T? -> Y:T? Y_h:T?; T=float";

constexpr Row kRows[] = {
    {"RNN", kOneState, BP_RECURRENT "activations:strings=Tanh,Tanh", kHeavy,
     [](Inference& in) { recurrent(in, 1, 1); }},
    {"GRU", kOneState, BP_RECURRENT "activations:strings linear_before_reset:flag=0", kHeavy,
     [](Inference& in) { recurrent(in, 3, 2); }},
    {"LSTM",
     "X:T W:T R:T B:T? sequence_lens:i32? initial_h:T? initial_c:T? P:T? -> Y:T? Y_h:T? Y_c:T?; "
     "T=float",
     BP_RECURRENT "activations:strings input_forget:flag=0 accuracy_level:int=0", kHeavy,
     [](Inference& in) { recurrent(in, 4, 3); }},
};

}  // namespace

std::span<const Row> recurrent_rows() { return kRows; }

}  // namespace bp::ops
