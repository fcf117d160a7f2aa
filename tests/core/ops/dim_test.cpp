#include "graph/dim.hpp"

#include <array>
#include <catch2/catch_test_macros.hpp>

#include "base/error.hpp"
#include "core/ops/random.hpp"

using namespace bp;

namespace {

constexpr size_t kTrials = 12;

/// An expression, and what plain integer arithmetic gives for several values of its symbols.
/// A value is missing where a run would have failed.
struct Sample {
  Dim dim;
  std::array<std::optional<int64_t>, kTrials> values;
};

enum Operation { kAdd, kSub, kMul, kFloorDiv, kCeilDiv, kMin, kMax, kBroadcast, kOperations };

std::optional<Dim> symbolic(int64_t operation, const Dim& a, const Dim& b) {
  switch (operation) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kFloorDiv: return b == 0 ? std::nullopt : std::optional(floor_div(a, b));
    case kCeilDiv: return b == 0 ? std::nullopt : std::optional(ceil_div(a, b));
    case kMin: return minimum(a, b);
    case kMax: return maximum(a, b);
    default: return a.lowest() < 0 || b.lowest() < 0 ? std::nullopt : broadcast_extent(a, b);
  }
}

std::optional<int64_t> plain(int64_t operation, int64_t a, int64_t b) {
  if (operation == kFloorDiv || operation == kCeilDiv) {
    if (b == 0) return std::nullopt;
    const double ratio = static_cast<double>(a) / static_cast<double>(b);
    return static_cast<int64_t>(operation == kFloorDiv ? __builtin_floor(ratio)
                                                       : __builtin_ceil(ratio));
  }
  switch (operation) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kMin: return std::min(a, b);
    case kMax: return std::max(a, b);
    default: return a == b || b == 1 ? std::optional(a) : a == 1 ? std::optional(b) : std::nullopt;
  }
}

std::vector<Sample> random_samples(Random& random) {
  std::vector<Sample> samples;
  for (const char* name : {"a", "b"}) {
    Sample& sample = samples.emplace_back(Sample{Dim::symbol(name), {}});
    for (auto& value : sample.values) value = random.below(6);
  }
  for (const int64_t constant : {-2, 0, 1, 2, 3}) {
    samples.emplace_back(Sample{constant, {}}).values.fill(constant);
  }
  while (samples.size() < 24) {
    const int64_t operation = random.below(kOperations);
    const Sample a = samples[random.below(samples.size())];
    const Sample b = samples[random.below(samples.size())];
    const std::optional<Dim> dim = symbolic(operation, a.dim, b.dim);
    if (!dim) continue;
    Sample& made = samples.emplace_back(Sample{*dim, {}});
    for (size_t i = 0; i < kTrials; ++i) {
      if (a.values[i] && b.values[i]) made.values[i] = plain(operation, *a.values[i], *b.values[i]);
    }
  }
  return samples;
}

bool claims_hold(const Sample& a, const Sample& b) {
  const bool equal = a.dim == b.dim;
  const bool at_most = always_at_most(a.dim, b.dim);
  const bool less = always_less(a.dim, b.dim);
  const bool vanishes = zero_implies_zero(a.dim, b.dim);
  for (size_t i = 0; i < kTrials; ++i) {
    if (!a.values[i] || !b.values[i]) continue;
    const int64_t x = *a.values[i];
    const int64_t y = *b.values[i];
    if (x < a.dim.lowest() || x > a.dim.highest() || (equal && x != y) || (at_most && x > y) ||
        (less && x >= y) || (vanishes && x == 0 && y != 0)) {
      return false;
    }
  }
  return true;
}

}  // namespace

TEST_CASE("expressions that are equal by algebra compare equal") {
  const Dim batch = Dim::symbol("batch");
  const Dim seq = Dim::symbol("seq");
  const Dim past = Dim::symbol("past");
  CHECK(floor_div(batch * 12 * seq, seq * batch).value() == 12);
  CHECK(((seq + past) * (seq - past) == (seq * seq) - (past * past)));
  CHECK((exact_div(batch * (seq + past) * 64, past + seq) == batch * 64));
  CHECK((floor_div(seq - 16, 16) + 1 == floor_div(seq, 16)));
  CHECK((minimum(minimum(512, seq), seq) == minimum(seq, 512)));
  CHECK((minimum(seq + past, past) == past));
  CHECK((minimum(seq, INT64_MAX) == seq));
  CHECK((broadcast_extent(*broadcast_extent(seq, past), seq) == broadcast_extent(past, seq)));
  CHECK_FALSE(exact_div(seq + 1, 2).has_value());
  CHECK_FALSE((Dim::symbol("seq") == seq));
  CHECK(concat((batch * seq * 2) - past + 1) == "2*batch*seq - past + 1");
}

TEST_CASE("a table sliced to a length broadcasts to that length") {
  const Dim seq = Dim::symbol("seq");
  CHECK((broadcast_extent(minimum(seq, 512), seq) == seq));
  CHECK((broadcast_extent(seq, minimum(seq, 512)) == seq));
}

TEST_CASE("constants that overflow or divide by zero throw") {
  CHECK_THROWS_AS(Dim(INT64_MAX) + 1, Error);
  CHECK_THROWS_AS(Dim(INT64_MIN) - 1, Error);
  CHECK_THROWS_AS(Dim(INT64_MAX) * 2, Error);
  CHECK_THROWS_AS(floor_div(INT64_MIN, -1), Error);
  CHECK_THROWS_AS(floor_div(Dim::symbol(), 0), Error);
}

TEST_CASE("an expression stays small however long its history") {
  Dim dim = Dim::symbol("x");
  size_t longest = 0;
  for (int i = 0; i < 2000; ++i) {
    dim = floor_div((dim + Dim::symbol("y")) * (dim + 1), 3);
    longest = std::max(longest, concat(dim).size());
  }
  CHECK(longest < 1000);
  CHECK(dim.lowest() >= 0);
}

TEST_CASE("whatever is claimed of random expressions holds for their values") {
  Random random;
  std::string broken;
  for (int round = 0; round < 300; ++round) {
    const std::vector<Sample> samples = random_samples(random);
    for (const Sample& a : samples) {
      for (const Sample& b : samples) {
        if (!claims_hold(a, b)) broken = concat(a.dim, " against ", b.dim);
      }
    }
  }
  INFO(broken);
  CHECK(broken.empty());
}
