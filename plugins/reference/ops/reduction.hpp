// Sums over many elements, which the norms and losses share.
#pragma once

#include "reference/view.hpp"

namespace reference {

double sum_of(const Reals& values);
/// -infinity for no values.
double max_of(const Reals& values);
double log_sum_exp(const Reals& values);
void log_softmax(Reals& values);
/// The view that walks over the listed axes fastest, and the number of elements in those.
std::pair<View, Index> group_axes(Value value, const Shape& axes);

}  // namespace reference
