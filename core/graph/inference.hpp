// What a shape rule works with: one node, the facts of its inputs, and the checks that rules share.
#pragma once

#include <exception>
#include <initializer_list>
#include <span>

#include "graph/graph.hpp"
#include "output/text.hpp"

namespace bp {

/// Ends a rule early, leaving the outputs that it has not set with unknown ranks. So a rule sets
/// dtypes first, and then asks for whatever it needs.
struct RankUnknown : std::exception {};

/// A reference to one argument of a message. Messages cost nothing until they are needed.
class MessagePart {
 public:
  template <class T>
  explicit MessagePart(const T& value)
      : value_(&value), append_([](std::string& text, const void* erased) {
          append(text, *static_cast<const T*>(erased));
        }) {}
  void append_to(std::string& text) const { append_(text, value_); }

 private:
  const void* value_;
  void (*append_)(std::string&, const void*);
};

/// A check fails only if it cannot hold for any values of the symbols. Every check is exact once
/// the shapes are constants.
class Inference {
 public:
  /// Checks the inputs' dtypes, and gives the outputs those that follow from them.
  Inference(const Node& inferred, std::span<const Facts* const> inputs);
  /// Checks the outputs' dtypes and sizes.
  std::vector<Facts> finish();

  const Node& node;

  size_t num_inputs() const { return inputs_.size(); }
  bool has(size_t i) const { return i < inputs_.size() && inputs_[i] != nullptr; }
  const Facts& facts(size_t i) const { return *inputs_[i]; }
  bool ranked(size_t i) const { return facts(i).shape.has_value(); }
  /// These three throw RankUnknown.
  const Dims& shape(size_t i) const;
  const Dims& shape(size_t i, size_t rank) const;
  const Dims& shape_at_least(size_t i, size_t rank) const;

  /// The elements of an integer shape input, with new unknowns for those that are not known.
  /// Throws RankUnknown if not even their number is.
  Dims list(size_t i) const;
  /// Whether `list` would know the number. True for an input that was left out.
  bool has_length(size_t i) const;
  /// The elements, if all are constants. Empty for an input that was left out.
  std::optional<Shape> constants(size_t i) const;
  /// The only element of an integer shape input.
  Dim scalar(size_t i) const;

  bool flag(const char* attribute) const;
  /// An integer attribute, which must be from `lowest` to INT32_MAX.
  int64_t at_least(const char* attribute, int64_t lowest) const;
  /// `count` such integers; all `lowest` if the attribute is absent.
  Shape each_at_least(const char* attribute, size_t count, int64_t lowest) const;
  /// The dtype that an attribute names, or `absent` if it is absent or 0.
  DType dtype_attribute(const char* attribute, DType absent = DType::unknown) const;
  /// An axis counted from the front. Without a number, the attribute `axis`.
  size_t axis(int64_t number, size_t rank) const;
  size_t axis(size_t rank) const;
  /// The same for several, which must differ.
  Shape axes(std::span<const int64_t> numbers, size_t rank) const;

  /// Throws BP_INVALID unless `holds`. Each {} in the message stands for the next argument.
  template <class... Arguments>
  void require(bool holds, const char* message, const Arguments&... arguments) const {
    if (!holds) [[unlikely]] {
      refuse(message, {MessagePart(arguments)...});
    }
  }
  /// Requires the two to be equal, and returns the better known.
  Dim same(const Dim& a, const Dim& b, const char* what) const;
  /// Requires a whole quotient.
  Dim divide(const Dim& a, const Dim& b, const char* what) const;
  /// Each of these checks input `i` only if it is present and its rank is known.
  void expect(size_t i, std::span<const Dim> expected) const;
  void expect(size_t i, std::initializer_list<Dim> expected) const;
  void expect_single(size_t i) const;
  void expect_broadcasts_to(size_t i, std::span<const Dim> target) const;
  Dims broadcast(const Dims& a, const Dims& b) const;

  size_t num_outputs() const { return outputs_.size(); }
  /// A scratch value for an output that the node lacks.
  Facts& output(size_t i = 0) { return i < outputs_.size() ? outputs_[i] : unused_; }
  void set(size_t i, Dims shape);
  void set(size_t i, std::initializer_list<Dim> shape);

  /// The shape of output `i`, if it is constant and small enough to evaluate.
  std::optional<Shape> small_shape(size_t i = 0);
  /// Evaluates output `i` as the elements at these positions in `source`.
  void pick(size_t i, const Facts& source, std::span<const int64_t> positions);

 private:
  [[noreturn]] void refuse(const char* message, std::initializer_list<MessagePart> parts) const;
  const std::string& input_name(size_t i) const;

  std::span<const Facts* const> inputs_;
  std::vector<Facts> outputs_;
  Facts unused_;
};

/// `rank` new symbols.
Dims unknown_shape(size_t rank);
/// The dimensions from `begin` up to `end`.
Dims part(const Dims& dims, size_t begin, size_t end = SIZE_MAX);
Dims joined(Dims front, std::span<const Dim> back);
/// Whether two dimensions are sure to be over 1, so that the elements do not lie in one line.
bool is_table(const Dims& dims);

/// For evaluating small tensors: row-major strides, in elements.
Shape dense_strides(const Dims& shape);
/// `start` plus the dot product of `strides` with each index of `shape`, in row-major order.
Shape strided_positions(const Shape& shape, const Shape& strides, int64_t start = 0);
/// For each element of a tensor of shape `to`, its position in the one that is broadcast to it.
Shape broadcast_positions(const Dims& from, const Shape& to);
/// What a tensor of this dtype would hold.
double rounded(DType dtype, double value);
Dim wrapped(DType dtype, const Dim& value);

}  // namespace bp
