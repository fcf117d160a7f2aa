// Matrix products.
#include <algorithm>
#include <array>

#include "graph/ops/rows.hpp"

namespace bp::ops {

Dims matmul_shape(Inference& in, const Dims& a, const Dims& b) {
  in.require(!a.empty() && !b.empty(), "the shapes are {} and {}, and neither may be a scalar", a,
             b);
  const size_t a_batch = std::max<size_t>(a.size(), 2) - 2;
  const size_t b_batch = std::max<size_t>(b.size(), 2) - 2;
  in.require(!a.back().is_constant() || !b[b_batch].is_constant() || a.back() == b[b_batch],
             "the inner dimensions of {} and {} differ", a, b);
  Dims shape = in.broadcast(part(a, 0, a_batch), part(b, 0, b_batch));
  shape.reserve(shape.size() + 2);
  if (a.size() > 1) shape.push_back(a[a_batch]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

namespace {

void matmul(Inference& in) { in.set(0, matmul_shape(in, in.shape(0), in.shape(1))); }

void gemm(Inference& in) {
  Dims shape = in.shape_at_least(0, 1);
  if (in.flag("transA") && shape.size() > 1) std::swap(shape.back(), shape[shape.size() - 2]);
  const Dims& b = in.shape(1, 2);
  const size_t inner = in.flag("transB") ? 1 : 0;
  in.same(shape.back(), b[inner], "the inner dimensions");
  shape.back() = b[1 - inner];
  in.expect_broadcasts_to(2, shape);
  in.set(0, std::move(shape));
}

void grouped_matmul(Inference& in) {
  const Dims& x = in.shape(0, 2);
  const Dims& weights = in.shape(1, 3);
  const Dims& indices = in.shape(2, 2);
  const size_t inner = in.flag("transB") ? 2 : 1;
  in.same(x[1], weights[inner], "the inner dimensions");
  in.expect(3, {weights[0], weights[3 - inner]});
  in.set(0, {in.same(x[0], indices[0], "the numbers of rows"), indices[1], weights[3 - inner]});
}

void determinant(Inference& in) {
  const Dims& x = in.shape_at_least(0, 2);
  in.same(x[x.size() - 2], x.back(), "the sides of the matrix");
  in.set(0, part(x, 0, x.size() - 2));
}

/// One term of an Einsum equation: its letters, and where among them the ellipsis stands.
struct Subscripts {
  std::string letters;
  std::optional<size_t> ellipsis;
};

Subscripts parse_subscripts(const Inference& in, std::string_view text) {
  Subscripts term;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (text.substr(i, 3) == "..." && !term.ellipsis) {
      term.ellipsis = term.letters.size();
      i += 2;
    } else if (c != ' ') {
      in.require((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'),
                 "the equation has the bad term {}", quote(text));
      term.letters += c;
    }
  }
  return term;
}

/// What the inputs of an Einsum say of its letters.
struct Letters {
  std::array<std::optional<Dim>, 128> extents;
  std::array<int, 128> uses{};
  Dims batch;

  void read(const Inference& in, size_t input, const Subscripts& term) {
    const size_t count = term.letters.size();
    const Dims& shape = term.ellipsis ? in.shape_at_least(input, count) : in.shape(input, count);
    const size_t gap = term.ellipsis.value_or(count);
    const size_t skipped = shape.size() - count;
    batch = in.broadcast(batch, part(shape, gap, gap + skipped));
    const auto extent = [&](size_t i) { return shape[i < gap ? i : i + skipped]; };
    for (size_t i = 0; i < count; ++i) {
      const auto letter = static_cast<unsigned char>(term.letters[i]);
      in.same(extent(term.letters.find(term.letters[i])), extent(i), "the sides of a diagonal");
      const Dim before = extents[letter].value_or(1);
      extents[letter] = broadcast_extent(before, extent(i));
      in.require(extents[letter].has_value(), "the letter {} stands for both {} and {}",
                 term.letters.substr(i, 1), before, extent(i));
      ++uses[letter];
    }
  }
};

void einsum(Inference& in) {
  const std::string_view equation = in.node.get_string("equation");
  const size_t arrow = equation.find("->");
  std::string_view terms = equation.substr(0, arrow);
  in.require(static_cast<size_t>(std::ranges::count(terms, ',')) + 1 == in.num_inputs(),
             "the equation {} does not have one term for each input", quote(equation));
  Letters letters;
  for (size_t i = 0; i < in.num_inputs(); ++i) {
    const size_t comma = std::min(terms.find(','), terms.size());
    letters.read(in, i, parse_subscripts(in, terms.substr(0, comma)));
    terms.remove_prefix(std::min(comma + 1, terms.size()));
  }
  Subscripts result{"", 0};
  if (arrow != std::string_view::npos) {
    result = parse_subscripts(in, equation.substr(arrow + 2));
  } else {
    for (char c = 'A'; c <= 'z'; ++c) {
      if (letters.uses[c] == 1) result.letters += c;
    }
  }
  Dims shape;
  for (size_t i = 0; i <= result.letters.size(); ++i) {
    if (result.ellipsis == i) shape = joined(std::move(shape), letters.batch);
    if (i == result.letters.size()) break;
    std::optional<Dim>& extent = letters.extents[result.letters[i]];
    in.require(extent.has_value(), "the output letter {} is repeated, or in no input",
               result.letters.substr(i, 1));
    shape.push_back(*std::exchange(extent, std::nullopt));
  }
  in.set(0, std::move(shape));
}

constexpr Row kRows[] = {
    {"MatMul", "A:T B:T -> Y:T; T=float|wide", "", kHeavy, matmul},
    {"Gemm", "A:T B:T C:T? -> Y:T; T=float|wide",
     "alpha:float=1 beta:float=1 transA:flag=0 transB:flag=0", kHeavy, gemm},
    {"GroupedMatMul", "input:T weights:T group_indices:U bias:T? -> output:T; T=float U=index",
     "transB:flag=0", kHeavy, grouped_matmul},
    {"Einsum", "inputs:T* -> output:T; T=number", "equation:string!", kHeavy, einsum},
    {"Det", "X:T -> Y:T; T=float", "", 0, determinant},
};

}  // namespace

std::span<const Row> matrix_rows() { return kRows; }

}  // namespace bp::ops
