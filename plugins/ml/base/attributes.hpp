// Reading attributes. The core knows nothing of a custom op's, so it fills in no defaults and
// checks no lengths.
#pragma once

#include <backplane/kit/tensor.hpp>

namespace ml {

namespace bp = backplane::plugin;
using bp::DType;

/// A list of floats, or a tensor, called `name` or "`name`_as_tensor". Empty if there is neither.
std::vector<double> reals(const bp::Node& node, const std::string& name);
/// The elements of a tensor attribute. Empty if there is none.
std::vector<int64_t> tensor_ints(const bp::Node& node, const char* name);
/// Null unless the attribute is a tensor.
const bp_value* tensor(const bp::Node& node, const char* name);

using Words = std::initializer_list<std::string_view>;
/// The position of `word`, which is a value of the attribute `name`.
size_t position(std::string_view word, Words words, const char* name);
/// The same for a string attribute, whose default is the first word.
size_t choice(const bp::Node& node, const char* name, Words words);

/// A count of columns, from 1 up.
size_t positive(const bp::Node& node, const char* name, int64_t absent);
/// Fails unless the attribute `name`, which has `size` values, has `expected`.
void require_size(const std::string& name, size_t size, size_t expected);

}  // namespace ml
