// Classification losses.
#include "reference/kernels.hpp"
#include "reference/ops/reduction.hpp"

namespace reference {
namespace {

/// The weighted negative log-likelihood of each target, after a log-softmax if `from_scores`.
void loss(const Task& task, bool from_scores) {
  const Lanes lanes(task.input(0), 1);
  const Ints targets = ints(task.input(1));
  const Reals weights = reals_or(task.input(2), lanes.length, 1);
  const bool ignores = task.attribute("ignore_index") != nullptr;
  Reals losses(targets.size());
  Reals lane(lanes.length);
  double total_weight = 0;
  for (Index i = 0; i < std::ssize(targets); ++i) {
    load(task.input(0), lanes.start(i), lanes.length, lane.data(), lanes.step);
    if (from_scores) log_softmax(lane);
    store(task.output(1), lanes.start(i), lanes.length, lane.data(), lanes.step);
    if (ignores && targets[i] == task.get_int("ignore_index")) continue;
    check_range("target", targets[i], 0, lanes.length - 1);
    losses[i] = -weights[targets[i]] * lane[targets[i]];
    total_weight += weights[targets[i]];
  }
  const std::string_view reduction = task.get_string("reduction");
  if (reduction != "none") losses = {sum_of(losses) / (reduction == "mean" ? total_weight : 1)};
  write(task.output(0), losses);
}

}  // namespace

void add_loss(Kernels& kernels) {
  kernels.add("NegativeLogLikelihoodLoss", [](const Task& task) { loss(task, false); });
  kernels.add("SoftmaxCrossEntropyLoss", [](const Task& task) { loss(task, true); });
}

}  // namespace reference
