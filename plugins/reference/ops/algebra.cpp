// Einsum and Det.
#include <algorithm>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/product.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// One character for each axis. The axes of an ellipsis count down to 0, which no letter is near.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels expand_term(std::string_view term, Index rank) {
  Labels labels(term);
  const size_t dots = term.find("...");
  if (dots != Labels::npos) {
    Labels unnamed;
    for (Index axis = rank - (std::ssize(term) - 3); axis-- > 0;)
      unnamed += static_cast<char>(axis);
    labels.replace(dots, 3, unnamed);
  }
  if (std::ssize(labels) != rank) invalid("the equation does not fit the ranks of the tensors");
  return labels;
}

/// The labels of each input, then those of the output.
std::vector<Labels> parse_equation(const Task& task) {
  std::string text(task.get_string("equation"));
  std::erase(text, ' ');
  const size_t arrow = std::min(text.find("->"), text.size());
  std::vector<Labels> terms;
  for (size_t i = 0, first = 0; i < task.num_inputs(); ++i) {
    const size_t last = std::min(text.find(',', first), arrow);
    terms.push_back(expand_term(text.substr(first, last - first), task.input(i).rank()));
    first = std::min(last + 1, arrow);
  }
  std::string output = arrow < text.size() ? text.substr(arrow + 2) : "...";
  for (char label = 'A'; arrow == text.size() && label <= 'z'; ++label) {
    if (std::count(text.begin(), text.end(), label) == 1) output += label;
  }
  terms.push_back(expand_term(output, task.output(0).rank()));
  return terms;
}

/// A widened tensor, whose labels are distinct. It is constant along every other label.
template <class T>
struct Term {
  std::vector<T> values;
  Labels labels;
  Shape strides;
};

class Einsum {
 public:
  explicit Einsum(const Task& task)
      : task_(task), terms_(parse_equation(task)), sizes_(UINT8_MAX + 1, 1) {
    for (size_t i = 0; i < task.num_inputs(); ++i) {
      for (size_t axis = 0; axis < terms_[i].size(); ++axis) {
        const Index size = task.input(i).shape()[axis];
        Index& known = sizes_[static_cast<uint8_t>(terms_[i][axis])];
        if (size != 1 && known != 1 && size != known) invalid("a label has two different sizes");
        if (size != 1) known = size;
      }
    }
  }

  /// Contracts the inputs from left to right.
  template <class T>
  void run() const {
    Term<T> total = operand<T>(0);
    for (size_t i = 1; i < task_.num_inputs(); ++i) {
      Labels needed;
      for (size_t later = i + 1; later < terms_.size(); ++later) needed += terms_[later];
      total = contract(total, operand<T>(i), needed);
    }
    write(task_.output(0), arrange(total, terms_.back()));
  }

 private:
  Shape shape_for(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_[static_cast<uint8_t>(label)]);
    return shape;
  }

  /// A repeated label walks a diagonal, and an axis of size 1 is broadcast.
  template <class T>
  Term<T> operand(size_t input) const {
    const View view(task_.input(input));
    Term<T> term{read<T>(task_.input(input)), {}, {}};
    for (Index axis = 0; axis < view.rank(); ++axis) {
      const char label = terms_[input][axis];
      if (view.shape[axis] == 1) continue;
      if (!has(term.labels, label)) {
        term.labels += label;
        term.strides.push_back(0);
      }
      term.strides[term.labels.find(label)] += view.strides[axis];
    }
    return term;
  }

  /// The term laid out densely by `wanted`, and summed over its other labels.
  template <class T>
  std::vector<T> arrange(const Term<T>& term, const Labels& wanted) const {
    Labels summed;
    for (const char label : term.labels) summed.append(has(wanted, label) ? 0 : 1, label);
    View view(shape_for(wanted + summed), {});
    for (const char label : wanted + summed) {
      view.strides.push_back(has(term.labels, label) ? term.strides[term.labels.find(label)] : 0);
    }
    view = view.merged();
    const Index run = product(shape_for(summed));
    std::vector<T> result(product(shape_for(wanted)));
    for (Index i = 0; i < std::ssize(result); ++i) {
      for (Index j = 0; j < run; ++j)
        result[i] = plus(result[i], term.values[view.at(i * run + j)]);
    }
    return result;
  }

  template <class T>
  Term<T> contract(const Term<T>& a, const Term<T>& b, const Labels& needed) const {
    Labels batch;
    Labels rows;
    Labels inner;
    Labels columns;
    for (const char label : a.labels) {
      if (has(b.labels, label)) (has(needed, label) ? batch : inner) += label;
      if (!has(b.labels, label) && has(needed, label)) rows += label;
    }
    for (const char label : b.labels) {
      if (!has(a.labels, label) && has(needed, label)) columns += label;
    }
    const std::vector<T> left = arrange(a, batch + rows + inner);
    const std::vector<T> right = arrange(b, batch + inner + columns);
    const Index m = product(shape_for(rows));
    const Index n = product(shape_for(columns));
    const Index k = product(shape_for(inner));
    const View layout(shape_for(batch + rows + columns));
    Term<T> result{std::vector<T>(product(layout.shape)), batch + rows + columns, layout.strides};
    task_.for_ranges(product(shape_for(batch)) * m, n * k, [&](Index begin, Index end) {
      for (Index row = begin; row < end; ++row) {
        multiply(left.data() + row * k, right.data() + row / m * k * n,
                 result.values.data() + row * n, 1, n, k);
      }
    });
    return result;
  }

  const Task& task_;
  std::vector<Labels> terms_;
  Shape sizes_;  ///< By label.
};

template <class T>
void einsum(const Task& task) {
  Einsum(task).run<T>();
}

/// Gaussian elimination with partial pivoting, in place.
double determinant(double* a, Index n) {
  double result = 1;
  for (Index column = 0; column < n; ++column) {
    double* top = a + column * n;
    double* pivot = top;
    for (double* row = top; row < a + n * n; row += n) {
      if (std::fabs(row[column]) > std::fabs(pivot[column])) pivot = row;
    }
    if (pivot != top) std::swap_ranges(top, top + n, pivot);
    result *= pivot == top ? top[column] : -top[column];
    if (top[column] == 0) return result;
    for (double* row = top + n; row < a + n * n; row += n) {
      const double factor = row[column] / top[column];
      for (Index j = column; j < n; ++j) row[j] -= factor * top[j];
    }
  }
  return result;
}

void det(const Task& task) {
  const Index n = task.input(0).dim(-1);
  Reals matrices = reals(task.input(0));
  Reals result(count(task.output(0)));
  for (Index i = 0; i < std::ssize(result); ++i)
    result[i] = determinant(matrices.data() + i * n * n, n);
  write(task.output(0), result);
}

}  // namespace

void add_algebra(Kernels& kernels) {
  kernels.add("Det", det);
  kernels.add("Einsum", by_dtype<einsum<double>, einsum<int64_t>>);
}

}  // namespace reference
