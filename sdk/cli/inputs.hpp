// A model's inputs, from --input and --shape.
#pragma once

#include "commands.hpp"

namespace backplane::cli {

/// The files that --input names. Throws unless they cover every input that has no default.
Inputs load_inputs(const Model& model, const Arguments& arguments);
/// The same, with seeded values for the inputs that are missing. It says which those are.
Inputs load_or_generate_inputs(const Model& model, const Arguments& arguments);

}  // namespace backplane::cli
