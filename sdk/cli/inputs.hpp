// A model's inputs, from --input and --shape.
#pragma once

#include "commands.hpp"

namespace backplane::cli {

/// The files that --input names. Throws unless they cover every input that has no default.
Inputs load_inputs(const Model& model, const Arguments& arguments);
/// The same, with seeded values for the inputs that are missing. It says which those are.
Inputs load_or_generate_inputs(const Program& program, const Arguments& arguments);
/// Calls `visit` with such inputs for each combination of the sizes that `dim.NAME` offers, and
/// guesses no size. If dimensions are still free, it calls nothing and describes those.
std::vector<std::string> each_known_inputs(const Program& program, const Arguments& arguments,
                                           const std::function<void(const Inputs&)>& visit);

}  // namespace backplane::cli
