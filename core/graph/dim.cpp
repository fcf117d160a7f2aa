#include "graph/dim.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <memory>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "graph/dim_values.hpp"

namespace bp {
namespace {

/// The most terms and atoms, nested ones included, that one expression may have.
constexpr size_t kMaxWeight = 96;

/// The ends of int64_t stand for "no bound".
struct Bounds {
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
};

enum class Kind { kSymbol, kFloorDiv, kMin, kMax, kBroadcast };

/// What polynomials are made of: a symbol, or a function that they cannot see into.
struct Atom {
  Kind kind = Kind::kSymbol;
  uint64_t id = 0;
  std::string name;
  Dims operands;  ///< Sorted and distinct, except for kFloorDiv.
  Bounds bounds;
  size_t weight = 1;
};

using AtomPtr = std::shared_ptr<const Atom>;
using Factors = std::vector<AtomPtr>;

struct Term {
  int64_t coefficient = 0;
  Factors factors;  ///< Sorted.
};

/// Highest degree first, with no zero coefficient.
using Terms = std::vector<Term>;

}  // namespace

struct Polynomial {
  Terms terms;
  Bounds bounds;
  size_t weight = 0;
  mutable std::atomic<size_t> references = 1;

  static const Polynomial* of(const Dim& dim) { return dim.expression_; }
  static Dim make(Terms terms, Bounds bounds, size_t weight) {
    Dim dim;
    dim.expression_ = new Polynomial{std::move(terms), bounds, weight};
    return dim;
  }
};

namespace {

template <class T>
int order(const T& a, const T& b) {
  return static_cast<int>(b < a) - static_cast<int>(a < b);
}

int compare(const Dim& a, const Dim& b);
int compare(const AtomPtr& a, const AtomPtr& b);
int compare(const Term& a, const Term& b);

/// Longer lists come first.
template <class T>
int compare(const std::vector<T>& a, const std::vector<T>& b) {
  int result = order(b.size(), a.size());
  for (size_t i = 0; result == 0 && i < a.size(); ++i) result = compare(a[i], b[i]);
  return result;
}

int compare(const AtomPtr& a, const AtomPtr& b) {
  if (a == b) return 0;
  if (a->kind != b->kind) return order(a->kind, b->kind);
  return a->kind == Kind::kSymbol ? order(a->id, b->id) : compare(a->operands, b->operands);
}

int compare(const Term& a, const Term& b) {
  const int result = compare(a.factors, b.factors);
  return result != 0 ? result : order(a.coefficient, b.coefficient);
}

int compare(const Dim& a, const Dim& b) {
  if (a.is_constant() != b.is_constant()) return a.is_constant() ? 1 : -1;
  if (a.is_constant()) return order(a.value(), b.value());
  return compare(Polynomial::of(a)->terms, Polynomial::of(b)->terms);
}

template <class T>
void insert_sorted(std::vector<T>& list, T item) {
  auto at = list.begin();
  while (at != list.end() && compare(*at, item) < 0) ++at;
  list.insert(at, std::move(item));
}

int64_t saturated_product(int64_t a, int64_t b) {
  int64_t result = 0;
  const bool unbounded = a == INT64_MAX || b == INT64_MAX || a == INT64_MIN || b == INT64_MIN;
  if (!__builtin_mul_overflow(a, b, &result) && (result == 0 || !unbounded)) return result;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

Bounds operator*(Bounds a, Bounds b) {
  const auto [lowest, highest] = std::minmax(
      {saturated_product(a.lowest, b.lowest), saturated_product(a.lowest, b.highest),
       saturated_product(a.highest, b.lowest), saturated_product(a.highest, b.highest)});
  return {lowest, highest};
}

Bounds operator+(Bounds a, Bounds b) {
  const auto add = [](int64_t x, int64_t y, int64_t none) {
    int64_t sum = 0;
    return x == none || y == none || __builtin_add_overflow(x, y, &sum) ? none : sum;
  };
  return {add(a.lowest, b.lowest, INT64_MIN), add(a.highest, b.highest, INT64_MAX)};
}

Terms terms_of(const Dim& dim) {
  if (!dim.is_constant()) return Polynomial::of(dim)->terms;
  return dim.value() == 0 ? Terms{} : Terms{{dim.value(), {}}};
}

Dim from_terms(Terms terms) {
  if (terms.empty()) return 0;
  if (terms[0].factors.empty()) return terms[0].coefficient;
  Bounds sum{0, 0};
  size_t weight = terms.size();
  for (const Term& term : terms) {
    Bounds bounds{term.coefficient, term.coefficient};
    for (const AtomPtr& atom : term.factors) {
      bounds = bounds * atom->bounds;
      weight += atom->weight;
    }
    sum = sum + bounds;
  }
  if (weight > kMaxWeight) return Dim::unknown(sum.lowest, sum.highest);
  return Polynomial::make(std::move(terms), sum, weight);
}

Dim from_atom(Atom atom) {
  if (atom.bounds.lowest == atom.bounds.highest) return atom.bounds.lowest;
  for (const Dim& operand : atom.operands) {
    atom.weight += operand.is_constant() ? 1 : Polynomial::of(operand)->weight;
  }
  return from_terms({{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

Dim new_symbol(std::string name, Bounds bounds) {
  static std::atomic<uint64_t> last;
  return from_atom({Kind::kSymbol, ++last, std::move(name), {}, bounds});
}

/// Adds `scale` times `terms` to `sum`. False if a coefficient overflows.
bool add_scaled(Terms& sum, const Terms& terms, const Term& scale) {
  for (Term term : terms) {
    if (__builtin_mul_overflow(term.coefficient, scale.coefficient, &term.coefficient)) {
      return false;
    }
    for (const AtomPtr& atom : scale.factors) insert_sorted(term.factors, atom);
    auto at = sum.begin();
    while (at != sum.end() && compare(at->factors, term.factors) < 0) ++at;
    if (at == sum.end() || compare(at->factors, term.factors) != 0) {
      sum.insert(at, std::move(term));
    } else if (__builtin_add_overflow(at->coefficient, term.coefficient, &at->coefficient)) {
      return false;
    } else if (at->coefficient == 0) {
      sum.erase(at);
    }
  }
  return true;
}

Dim combine(const Dim& a, const Dim& b, int64_t sign) {
  if (b == 0) return a;
  Terms sum = terms_of(a);
  return add_scaled(sum, terms_of(b), {sign, {}}) ? from_terms(std::move(sum)) : Dim::unknown();
}

[[noreturn]] void overflow(int64_t a, const char* sign, int64_t b) {
  fail(BP_INVALID, a, sign, b, " overflows 64 bits");
}

std::optional<Term> divide(Term a, const Term& b) {
  if (a.coefficient == INT64_MIN || a.coefficient % b.coefficient != 0) return std::nullopt;
  a.coefficient /= b.coefficient;
  for (const AtomPtr& atom : b.factors) {
    auto at = a.factors.begin();
    while (at != a.factors.end() && compare(*at, atom) != 0) ++at;
    if (at == a.factors.end()) return std::nullopt;
    a.factors.erase(at);
  }
  return a;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (a == INT64_MIN && b == -1) overflow(a, " / ", b);
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

Dim quotient_atom(const Dim& a, const Dim& b) {
  Bounds bounds;
  if (b.lowest() >= 0) {
    const int64_t least = std::max<int64_t>(b.lowest(), 1);
    if (a.lowest() != INT64_MIN) {
      bounds.lowest = floor_quotient(a.lowest(), a.lowest() < 0 ? least : b.highest());
    }
    if (a.highest() != INT64_MAX) bounds.highest = std::max<int64_t>(a.highest(), 0) / least;
  }
  return from_atom({Kind::kFloorDiv, 0, "", {a, b}, bounds});
}

/// The operands, if `dim` is just an atom of this kind; otherwise `dim` alone.
std::span<const Dim> operands_of(const Dim& dim, Kind kind) {
  if (!dim.is_constant()) {
    const Terms& terms = Polynomial::of(dim)->terms;
    const Term& first = terms[0];
    if (terms.size() == 1 && first.coefficient == 1 && first.factors.size() == 1 &&
        first.factors[0]->kind == kind) {
      return first.factors[0]->operands;
    }
  }
  return {&dim, 1};
}

bool holds(std::span<const Dim> list, const Dim& dim) {
  return std::ranges::any_of(list, [&](const Dim& item) { return item == dim; });
}

/// Whether `extent` is min(whole, c) for a constant c > 1, as when a table is sliced to a length.
/// If the two broadcast at all, they are equal.
bool is_capped(const Dim& extent, const Dim& whole) {
  const auto operands = operands_of(extent, Kind::kMin);
  return operands.size() == 2 && operands[0] == whole && operands[1].value() > 1;
}

/// Whether `operand` adds nothing to a function of this kind that also takes `other`.
bool is_absorbed(Kind kind, const Dim& operand, const Dim& other) {
  if (kind == Kind::kBroadcast) return operand == other || is_capped(operand, other);
  return kind == Kind::kMin ? always_at_most(other, operand) : always_at_most(operand, other);
}

/// An associative, commutative and idempotent function of `a` and `b`.
Dim merged_atom(Kind kind, const Dim& a, const Dim& b, Bounds bounds) {
  const auto first = operands_of(a, kind);
  Dims operands(first.begin(), first.end());
  for (const Dim& next : operands_of(b, kind)) {
    if (std::ranges::any_of(operands, [&](const Dim& x) { return is_absorbed(kind, next, x); })) {
      continue;
    }
    std::erase_if(operands, [&](const Dim& x) { return is_absorbed(kind, x, next); });
    insert_sorted(operands, next);
  }
  if (operands.size() == 1) return operands[0];
  return from_atom({kind, 0, "", std::move(operands), bounds});
}

/// Whether `atom` is 0 whenever `zero` is.
bool vanishes_with(const AtomPtr& atom, const Dim& zero) {
  if (from_terms({{1, {atom}}}) == zero) return true;
  const bool follows =
      atom->kind == Kind::kBroadcast || (atom->kind == Kind::kMin && atom->bounds.lowest >= 0);
  return follows && holds(atom->operands, zero);
}

void append_atom(std::string& text, const Atom& atom) {
  switch (atom.kind) {
    case Kind::kSymbol: text += atom.name.empty() ? "?" : printable(atom.name); return;
    case Kind::kFloorDiv: text += "div("; break;
    case Kind::kMin: text += "min("; break;
    case Kind::kMax: text += "max("; break;
    case Kind::kBroadcast: text += "broadcast("; break;
  }
  for (const Dim& operand : atom.operands) {
    append(text, operand);
    text += &operand == &atom.operands.back() ? ")" : ", ";
  }
}

}  // namespace

Dim Dim::symbol(std::string name) { return new_symbol(std::move(name), {0, kMaxElements}); }

Dim Dim::unknown(int64_t lowest, int64_t highest) { return new_symbol("", {lowest, highest}); }

void Dim::retain() const noexcept { ++expression_->references; }

void Dim::release() const noexcept {
  if (--expression_->references == 0) delete expression_;
}

int64_t Dim::lowest() const { return is_constant() ? constant_ : expression_->bounds.lowest; }

int64_t Dim::highest() const { return is_constant() ? constant_ : expression_->bounds.highest; }

bool Dim::same_expression(const Dim& other) const {
  return expression_ == other.expression_ || compare(*this, other) == 0;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.is_constant() || !b.is_constant()) return combine(a, b, 1);
  int64_t result = 0;
  if (__builtin_add_overflow(a.value(), b.value(), &result)) overflow(a.value(), " + ", b.value());
  return result;
}

Dim operator-(const Dim& a, const Dim& b) {
  if (!a.is_constant() || !b.is_constant()) return combine(a, b, -1);
  int64_t result = 0;
  if (__builtin_sub_overflow(a.value(), b.value(), &result)) overflow(a.value(), " - ", b.value());
  return result;
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) {
    int64_t result = 0;
    if (__builtin_mul_overflow(a.value(), b.value(), &result)) {
      overflow(a.value(), " * ", b.value());
    }
    return result;
  }
  if (a == 1 || b == 1) return a == 1 ? b : a;
  const Terms left = terms_of(a);
  const Terms right = terms_of(b);
  if (left.size() * right.size() > kMaxWeight) {
    const Bounds bounds = Bounds{a.lowest(), a.highest()} * Bounds{b.lowest(), b.highest()};
    return new_symbol("", bounds);
  }
  Terms sum;
  for (const Term& term : right) {
    if (!add_scaled(sum, left, term)) return Dim::unknown();
  }
  return from_terms(std::move(sum));
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (a.is_constant() && b.is_constant()) {
    const int64_t quotient = floor_quotient(a.value(), b.value());
    return a.value() % b.value() == 0 ? std::optional<Dim>(quotient) : std::nullopt;
  }
  const Terms divisor = terms_of(b);
  Terms rest = terms_of(a);
  Terms quotient;
  while (!rest.empty()) {
    const std::optional<Term> next = divide(rest[0], divisor[0]);
    if (!next || quotient.size() + rest.size() > kMaxWeight ||
        !add_scaled(rest, divisor, {-next->coefficient, next->factors})) {
      return std::nullopt;
    }
    quotient.push_back(*next);
  }
  return from_terms(std::move(quotient));
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0) fail(BP_INVALID, "division by zero");
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.value(), b.value());
  if (std::optional<Dim> quotient = exact_div(a, b)) return *quotient;
  const int64_t divisor = b.value();
  if (divisor < 0) return quotient_atom(a, b);
  // Whole multiples move out, so that (x - 16) / 16 + 1 and x / 16 are one expression.
  Terms whole;
  Terms rest;
  for (Term& term : terms_of(a)) {
    const int64_t quotient = floor_quotient(term.coefficient, divisor);
    const int64_t remainder = term.coefficient % divisor;
    if (remainder == 0 || term.factors.empty()) {
      if (quotient != 0) whole.push_back({quotient, term.factors});
      term.coefficient = remainder < 0 ? remainder + divisor : remainder;
    }
    if (remainder != 0) rest.push_back(std::move(term));
  }
  return from_terms(std::move(whole)) + quotient_atom(from_terms(std::move(rest)), b);
}

Dim ceil_div(const Dim& a, const Dim& b) {
  return b.lowest() > 0 ? floor_div(a - 1, b) + 1 : 0 - floor_div(0 - a, b);
}

Dim minimum(const Dim& a, const Dim& b) {
  if (a.highest() <= b.lowest()) return a;
  if (b.highest() <= a.lowest()) return b;
  return merged_atom(Kind::kMin, a, b,
                     {std::min(a.lowest(), b.lowest()), std::min(a.highest(), b.highest())});
}

Dim maximum(const Dim& a, const Dim& b) {
  if (b.highest() <= a.lowest()) return a;
  if (a.highest() <= b.lowest()) return b;
  return merged_atom(Kind::kMax, a, b,
                     {std::max(a.lowest(), b.lowest()), std::max(a.highest(), b.highest())});
}

std::optional<Dim> broadcast_extent(const Dim& a, const Dim& b) {
  if (b == 1 || a == b) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) return std::nullopt;
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  return merged_atom(Kind::kBroadcast, a, b,
                     {std::min(a.lowest(), b.lowest()), std::max(a.highest(), b.highest())});
}

bool always_at_most(const Dim& a, const Dim& b) {
  if (a.highest() <= b.lowest()) return true;
  if (a.is_constant() || b.is_constant()) return false;
  return holds(operands_of(a, Kind::kMin), b) || holds(operands_of(b, Kind::kMax), a) ||
         (b - a).lowest() >= 0;
}

bool always_less(const Dim& a, const Dim& b) {
  if (a.highest() < b.lowest()) return true;
  return !a.is_constant() && !b.is_constant() && (b - a).lowest() > 0;
}

bool never_equal(const Dim& a, const Dim& b) { return always_less(a, b) || always_less(b, a); }

bool zero_implies_zero(const Dim& a, const Dim& b) {
  if (never_equal(a, 0) || exact_div(b, a)) return true;
  const Terms zeros = terms_of(a);
  const Terms terms = terms_of(b);
  if (zeros.size() != 1) return false;
  for (const AtomPtr& factor : zeros[0].factors) {
    const Dim zero = from_terms({{1, {factor}}});
    for (const Term& term : terms) {
      const auto vanishes = [&](const AtomPtr& atom) { return vanishes_with(atom, zero); };
      if (std::ranges::none_of(term.factors, vanishes)) return false;
    }
  }
  return true;
}

void DimValues::set(const Dim& dim, int64_t value) {
  const Terms terms = terms_of(dim);
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].factors.size() != 1) return;
  if (terms[0].factors[0]->kind == Kind::kSymbol) values_[terms[0].factors[0]->id] = value;
}

double DimValues::evaluate(const Dim& dim, double guess, bool& guessed) const {
  if (dim.is_constant()) return static_cast<double>(dim.value());
  const auto of_atom = [&](const Atom& atom) {
    if (atom.kind == Kind::kSymbol) {
      const auto found = values_.find(atom.id);
      if (found != values_.end()) return static_cast<double>(found->second);
      guessed = true;
      return std::clamp(guess, static_cast<double>(atom.bounds.lowest),
                        static_cast<double>(atom.bounds.highest));
    }
    double result = evaluate(atom.operands[0], guess, guessed);
    for (const Dim& operand : std::span(atom.operands).subspan(1)) {
      const double next = evaluate(operand, guess, guessed);
      if (atom.kind == Kind::kFloorDiv) {
        result = next == 0 ? 0 : std::floor(result / next);
      } else {
        result = atom.kind == Kind::kMin ? std::min(result, next) : std::max(result, next);
      }
    }
    return result;
  };
  double sum = 0;
  for (const Term& term : Polynomial::of(dim)->terms) {
    auto part = static_cast<double>(term.coefficient);
    for (const AtomPtr& atom : term.factors) part *= of_atom(*atom);
    sum += part;
  }
  return sum;
}

void append(std::string& text, const Dim& dim) {
  if (dim.is_constant()) {
    append(text, dim.value());
    return;
  }
  const Terms& terms = Polynomial::of(dim)->terms;
  for (const Term& term : terms) {
    const bool negative = term.coefficient < 0;
    if (&term != terms.data()) {
      text += negative ? " - " : " + ";
    } else if (negative) {
      text += '-';
    }
    const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (term.factors.empty() || magnitude != "1") text += magnitude;
    for (const AtomPtr& atom : term.factors) {
      if (magnitude != "1" || &atom != term.factors.data()) text += '*';
      append_atom(text, *atom);
    }
  }
}

void append(std::string& text, const Dims& dims) {
  text += '[';
  for (const Dim& dim : dims) {
    if (&dim != dims.data()) text += ", ";
    append(text, dim);
  }
  text += ']';
}

}  // namespace bp
