#include "onnx/parse/outline.hpp"

#include <algorithm>
#include <array>

#include "onnx/parse/limits.hpp"
#include "onnx/parse/wire.hpp"

namespace bp::onnx {
namespace {

enum class Part : uint8_t { model, function, graph, node, attribute, sparse, tensor, elements };

/// A field of onnx.proto on the way to a tensor's elements.
struct Route {
  Part from;
  uint8_t field;
  Part to;
};

/// Lists of varints are not here, because the parser counts their entries.
constexpr Route kRoutes[] = {
    {Part::model, 7, Part::graph},       {Part::model, 25, Part::function},
    {Part::function, 7, Part::node},     {Part::function, 11, Part::attribute},
    {Part::graph, 1, Part::node},        {Part::graph, 5, Part::tensor},
    {Part::graph, 15, Part::sparse},     {Part::node, 5, Part::attribute},
    {Part::attribute, 5, Part::tensor},  {Part::attribute, 6, Part::graph},
    {Part::attribute, 22, Part::sparse}, {Part::sparse, 1, Part::tensor},
    {Part::sparse, 2, Part::tensor},     {Part::tensor, 4, Part::elements},
    {Part::tensor, 9, Part::elements},   {Part::tensor, 10, Part::elements},
};

/// The fields of a model that the parser reads whole: its opsets and its metadata.
constexpr std::array<uint64_t, 6> kModelFields{2, 3, 4, 6, 8, 14};
/// A tag and a length.
constexpr size_t kLongestHeader = 20;
/// A body lies three messages below its graph. The parser refuses whatever is deeper.
constexpr size_t kDeepest = 4 * kMaxNesting;

class Outline {
 public:
  Outline(const Snapshot& file, char* text) : file_(file), text_(text) {}

  void read_message(std::string_view message, Part part, size_t depth) {
    while (!message.empty()) {
      fetch(message.substr(0, kLongestHeader));
      Field field;
      try {
        field = *Fields(message);
      } catch (const Error&) {
        return;  // The parser stops at the same place, and says why.
      }
      const Route* route = std::ranges::find_if(
          kRoutes, [&](const Route& r) { return r.from == part && r.field == field.number; });
      const bool small = field.payload.size() <= Snapshot::kBlock;
      if (small || route == std::end(kRoutes) || depth == kDeepest) {
        // A huge file of another kind may pass for a few unknown fields.
        const bool known =
            part != Part::model || std::ranges::count(kModelFields, field.number) > 0;
        if (small || known) fetch(field.payload);
      } else if (route->to == Part::elements) {
        file_.sample(offset_of(field.payload), field.payload.size());
      } else {
        read_message(field.payload, route->to, depth + 1);
      }
      message.remove_prefix(offset_of(field.payload) + field.payload.size() - offset_of(message));
    }
  }

 private:
  size_t offset_of(std::string_view part) const { return static_cast<size_t>(part.data() - text_); }

  /// Reads the blocks that hold `part`. Parts come in the file's order.
  void fetch(std::string_view part) {
    constexpr size_t kBlock = Snapshot::kBlock;
    const size_t offset = offset_of(part);
    if (offset + part.size() <= fetched_) return;
    const size_t begin = std::max(fetched_, offset / kBlock * kBlock);
    fetched_ =
        std::min<size_t>((offset + part.size() + kBlock - 1) / kBlock * kBlock, file_.size());
    file_.read(begin, fetched_ - begin, text_ + begin);
  }

  const Snapshot& file_;
  char* text_;
  size_t fetched_ = 0;
};

}  // namespace

Bytes read_outline(const Snapshot& file) {
  const std::shared_ptr<void> pages = reserve_pages(file.size());
  const Bytes text{pages.get(), file.size(), pages};
  Outline(file, static_cast<char*>(pages.get())).read_message(view(text), Part::model, 0);
  return text;
}

}  // namespace bp::onnx
