// Nodes and facts written as text, so that a test of a shape rule is one line.
#pragma once

#include "graph/graph.hpp"

namespace notation {

/// "f32[n,3]", "i64[2]=n,-1", "f32" for an unknown rank, or "seq:f32[2]". A name is a symbol, and
/// the same one each time.
bp::Facts facts(std::string_view text);
/// The same form. A symbol without a name is "?".
std::string text(const bp::Facts& facts);
/// "Conv strides=2,2 auto_pad=VALID"; "outputs=2" and "channels_last=1" describe the node itself.
/// It is named "n" and has no operands yet.
bp::Node node(std::string_view text);
/// The facts of the outputs, given those of the inputs ("-" for one left out), or the error.
std::string infer(std::string_view node, std::string_view inputs);

}  // namespace notation
