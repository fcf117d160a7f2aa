// A dimension, or an element of a small integer tensor: a constant or an expression over symbols.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace bp {

/// Expressions are kept canonical, so that (batch * 12 * seq) / (batch * seq) is the constant 12.
/// Arithmetic on constants allocates nothing, and throws on overflow.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  /// A new symbol, equal only to its copies, that stands for an extent (so it is at least 0).
  static Dim symbol(std::string name = "");

  bool is_constant() const { return expression_ == nullptr; }
  /// The constant, or -1.
  int64_t value() const { return is_constant() ? constant_ : -1; }
  /// True only when the two are equal whatever the symbols stand for.
  bool operator==(const Dim& other) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend void append(std::string& text, const Dim& dim);

 private:
  struct Expression;

  int64_t constant_ = 0;
  std::shared_ptr<const Expression> expression_;
};

using Dims = std::vector<Dim>;

}  // namespace bp
