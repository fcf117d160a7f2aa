// Recognising arithmetic with known numbers, however an exporter spelled it.
#pragma once

#include "graph/rewrites/editor.hpp"

namespace bp {

/// A value, and a known number that it is combined with.
struct WithNumber {
  ValueId value;
  double number;
};

/// Matches the binary op named, of a value and a number that does not widen its shape.
std::optional<WithNumber> with_number(const Editor& editor, const Node* node, std::string_view op);
/// Matches a float value times, or divided by, a finite number other than 0, and gives the factor.
std::optional<WithNumber> scaled(const Editor& editor, const Node* node);

}  // namespace bp
