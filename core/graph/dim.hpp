// A dimension, or an element of a small integer tensor: a constant or an expression over symbols.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace bp {

struct Polynomial;

/// Expressions are kept canonical, so that (batch * 12 * seq) / (batch * seq) is the constant 12.
/// One that grows too large becomes a new unknown, so every operation takes bounded time.
/// Arithmetic on constants allocates nothing, and throws on overflow.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  /// A new symbol, equal only to its copies, that stands for an extent (so it is at least 0).
  static Dim symbol(std::string name = "");
  /// A new symbol that stands for any number from `lowest` to `highest`.
  static Dim unknown(int64_t lowest = INT64_MIN, int64_t highest = INT64_MAX);

  Dim(const Dim& other) : constant_(other.constant_), expression_(other.expression_) {
    if (expression_ != nullptr) retain();
  }
  Dim(Dim&& other) noexcept
      : constant_(other.constant_), expression_(std::exchange(other.expression_, nullptr)) {}
  Dim& operator=(Dim other) noexcept {
    constant_ = other.constant_;
    std::swap(expression_, other.expression_);
    return *this;
  }
  ~Dim() {
    if (expression_ != nullptr) release();
  }

  bool is_constant() const { return expression_ == nullptr; }
  /// The constant, or -1.
  int64_t value() const { return is_constant() ? constant_ : -1; }
  /// Bounds that hold whatever the symbols stand for. They need not be tight.
  int64_t lowest() const;
  int64_t highest() const;
  /// True only when the two are equal whatever the symbols stand for.
  bool operator==(const Dim& other) const {
    if (is_constant() || other.is_constant()) {
      return expression_ == other.expression_ && constant_ == other.constant_;
    }
    return same_expression(other);
  }

 private:
  friend struct Polynomial;

  void retain() const noexcept;
  void release() const noexcept;
  bool same_expression(const Dim& other) const;

  int64_t constant_ = 0;
  const Polynomial* expression_ = nullptr;
};

using Dims = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim product(std::span<const Dim> dims);
/// The q with q * b == a as polynomials, if there is one.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
/// Both throw if `b` is the constant 0.
Dim floor_div(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim minimum(const Dim& a, const Dim& b);
Dim maximum(const Dim& a, const Dim& b);
/// What two extents broadcast to, provided that they do; nothing if they cannot.
std::optional<Dim> broadcast_extent(const Dim& a, const Dim& b);

/// Each is true only when it holds whatever the symbols stand for.
bool always_at_most(const Dim& a, const Dim& b);
bool always_less(const Dim& a, const Dim& b);
bool never_equal(const Dim& a, const Dim& b);
/// Whether `b` is 0 whenever `a` is.
bool zero_implies_zero(const Dim& a, const Dim& b);

/// As "2*batch*seq + 1", and "[batch, 3]".
void append(std::string& text, const Dim& dim);
void append(std::string& text, const Dims& dims);

}  // namespace bp
