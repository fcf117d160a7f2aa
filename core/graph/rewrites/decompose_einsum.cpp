// Einsum as transposes, sums and matrix products, contracting its inputs from left to right.
#include <algorithm>

#include "graph/rewrites/decompositions.hpp"

namespace bp {
namespace {

/// One character for each axis. The axes of an ellipsis count down to 1, below every letter.
using Labels = std::string;

struct Term {
  ValueId value;
  Labels labels;

  int64_t axis(char label) const { return static_cast<int64_t>(labels.find(label)); }
};

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

Labels spelled_out(Labels term, int rank) {
  constexpr std::string_view kEllipsis = "...";
  const size_t at = term.find(kEllipsis);
  if (at == Labels::npos) return term;
  term.erase(at, kEllipsis.size());
  for (char axis = 1; std::ssize(term) < rank; ++axis) term.insert(at, 1, axis);
  return term;
}

/// The inputs, and then the output. Inference has checked the equation against their ranks.
std::vector<Term> parse(const Builder& builder, const Node& node) {
  std::string text(node.get_string("equation"));
  std::erase(text, ' ');
  if (text.find("->") == std::string::npos) {
    Labels once;
    for (char label = 'A'; label <= 'z'; ++label) {
      if (std::ranges::count(text, label) == 1) once += label;
    }
    text += "->..." + once;
  }
  text.replace(text.find("->"), 2, ",");
  ValueIds values = node.inputs;
  values.push_back(node.outputs[0]);
  std::vector<Term> terms;
  for (size_t start = 0; const ValueId value : values) {
    const size_t end = text.find(',', start);
    terms.push_back({value, spelled_out(text.substr(start, end - start), builder.rank(value))});
    start = end + 1;
  }
  return terms;
}

/// Sums over the labels that `order` lacks, and puts the others in that order.
Term arranged(Builder& builder, Term term, const Labels& order) {
  Shape summed;
  for (const char label : without(term.labels, order)) summed.push_back(term.axis(label));
  if (!summed.empty()) {
    term = {builder.op("ReduceSum", {term.value, builder.list(summed)}, {{"keepdims", 0}}),
            among(term.labels, order)};
  }
  const Labels kept = among(order, term.labels);
  if (kept == term.labels) return term;
  Shape perm;
  for (const char label : kept) perm.push_back(term.axis(label));
  return {builder.op("Transpose", {term.value}, {{"perm", perm}}), kept};
}

/// The term with an axis for each label of `order`, so that it broadcasts.
ValueId spread(Builder& builder, const Term& term, const Labels& order) {
  const Term all{kAbsent, order};
  Shape missing;
  for (const char label : without(order, term.labels)) missing.push_back(all.axis(label));
  const ValueId value = arranged(builder, term, order).value;
  return missing.empty() ? value : builder.unsqueeze(value, missing);
}

/// The term with an axis for each label of `batch`, and then one for each of the two groups.
ValueId as_matrices(Builder& builder, Term term, const Labels& batch, const Labels& rows,
                    const Labels& columns) {
  term = arranged(builder, term, batch + rows + columns);
  if (rows.size() == 1 && columns.size() == 1) return term.value;
  ValueIds extents;
  for (const char label : batch) extents.push_back(builder.extent(term.value, term.axis(label)));
  for (const Labels& group : {rows, columns}) {
    ValueId count = builder.list({1});
    for (const char label : group) {
      count = builder.op("Mul", {count, builder.extent(term.value, term.axis(label))});
    }
    extents.push_back(count);
  }
  return builder.reshape_to(term.value, extents);
}

/// Einsum broadcasts an axis that it sums over too, which MatMul does not.
void stretch(Builder& builder, Term& term, const Term& other, char label) {
  const Dim extent = builder.dims(term.value)[term.axis(label)];
  if (never_equal(extent, 1) || extent == builder.dims(other.value)[other.axis(label)]) return;
  const Shape later(term.labels.size() - term.axis(label) - 1, 1);
  const ValueId shape =
      builder.concatenate({builder.extent(other.value, other.axis(label)), builder.list(later)});
  term.value = builder.op("Expand", {term.value, shape});
}

/// `needed` are the labels of the later terms and of the output.
Term contract(Builder& builder, Term a, Term b, const Labels& needed) {
  const Labels shared = among(a.labels, b.labels);
  const Labels batch = among(shared, needed);
  const Labels inner = without(shared, needed);
  const Labels rows = among(without(a.labels, shared), needed);
  const Labels columns = among(without(b.labels, shared), needed);
  const Labels result = batch + rows + columns;
  if (inner.empty() || (rows.empty() && columns.empty())) {
    const Labels all = result + inner;
    const ValueId products = builder.op("Mul", {spread(builder, a, all), spread(builder, b, all)});
    return arranged(builder, {products, all}, result);
  }
  for (const char label : inner) {
    stretch(builder, a, b, label);
    stretch(builder, b, a, label);
  }
  const ValueId product = builder.op("MatMul", {as_matrices(builder, a, batch, rows, inner),
                                                as_matrices(builder, b, batch, inner, columns)});
  if (rows.size() == 1 && columns.size() == 1) return {product, result};
  ValueIds extents;
  for (int64_t axis = 0; axis < std::ssize(batch); ++axis) {
    extents.push_back(builder.extent(product, axis));
  }
  for (const char label : rows) extents.push_back(builder.extent(a.value, a.axis(label)));
  for (const char label : columns) extents.push_back(builder.extent(b.value, b.axis(label)));
  return {builder.reshape_to(product, extents), result};
}

bool takes_diagonal(const Term& term) {
  return std::ranges::any_of(
      term.labels, [&](char label) { return std::ranges::count(term.labels, label) > 1; });
}

/// Whether some sum or product is only a step towards the result. `terms` ends with the output.
bool has_partial_results(const std::vector<Term>& terms) {
  if (terms.size() != 3) return terms.size() > 3;
  const Labels& a = terms[0].labels;
  const Labels& b = terms[1].labels;
  const Labels& result = terms[2].labels;
  const bool sums_first = !without(a, b + result).empty() || !without(b, a + result).empty();
  const bool sums_products = a.size() == b.size() && among(a, b) == a && a.size() > result.size();
  return sums_first || sums_products;
}

}  // namespace

ValueIds decompose_einsum(Builder& builder, const Node& node) {
  const auto ranked = [&](ValueId value) { return builder.rank(value) >= 0; };
  if (node.inputs.size() > kMaxTerms || !std::ranges::all_of(node.inputs, ranked) ||
      !ranked(node.outputs[0])) {
    return {};
  }
  std::vector<Term> terms = parse(builder, node);
  if (std::ranges::any_of(terms, takes_diagonal)) return {};
  if (has_partial_results(terms)) {
    for (Term& term : std::span(terms).first(node.inputs.size())) {
      term.value = widened(builder, term.value);
    }
  }
  Term total = terms[0];
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    Labels needed;
    for (const Term& later : std::span(terms).subspan(i + 1)) needed += later.labels;
    // The operand that has the last axis goes on the right, which saves transposing the product.
    const bool swaps = !needed.empty() && !has(terms[i].labels, needed.back());
    total = contract(builder, swaps ? terms[i] : total, swaps ? total : terms[i], needed);
  }
  const ValueId result = arranged(builder, total, terms.back().labels).value;
  return {builder.cast(result, builder.dtype(node.outputs[0]))};
}

}  // namespace bp
