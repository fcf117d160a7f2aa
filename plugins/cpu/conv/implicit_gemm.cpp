#include "conv/implicit_gemm.hpp"

#include "base/shares.hpp"

namespace backplane::cpu {
namespace {

/// Weights up to this size stay in the L2 cache while an image passes through it.
constexpr size_t kLightBytes = size_t{320} << 10;
/// Groups read only their own channels, so a band of them can be lighter still.
constexpr size_t kBandBytes = size_t{80} << 10;
/// With fewer places for each thread, they do better to share out the weights.
constexpr size_t kFewestPlaces = 4 * kTileRows;
constexpr size_t kGatheredBytes = size_t{8} << 10;
/// The work that a thread claims at once.
constexpr size_t kPieceProducts = 8 * kProductsWorthAThread;

size_t weight_bytes(const Filter& filter) {
  return filter.weights.rows * filter.weights.columns * width_of(filter.x_dtype);
}

/// The runs in a row of the window.
size_t runs_across(const Filter& filter, const Window& window) {
  return window.width().dilation == 1 && filter.groups == 1 ? 1 : window.width().kernel;
}

size_t bands_of(const Machine& machine, const Filter& filter, const Window& window) {
  size_t bands = std::max(ceil_div(weight_bytes(filter), kBandBytes),
                          ceil_div(machine.workers() * kFewestPlaces, window.places()));
  while (bands < filter.groups && filter.groups % bands != 0) ++bands;
  return std::min(bands, filter.groups);
}

/// Fills in where a strip's results go, and what is done to them.
void set_output(Strip& strip, const Filter& filter, const Operands& operands, size_t place,
                size_t column) {
  strip.bias = filter.bias.data() + column;
  strip.y_step = filter.bias.size();
  const size_t corner = ((place * strip.y_step) + column) * width_of(filter.y_dtype);
  strip.y = static_cast<std::byte*>(operands.y) + corner;
  if (operands.residual != nullptr) {
    strip.residual = static_cast<const std::byte*>(operands.residual) + corner;
  }
  strip.requantization = &filter.requantization;
  if (filter.scales.empty()) {
    strip.activation = filter.activation;
  } else {
    strip.zero_point = operands.zero_point;
    strip.scales = filter.scales.data() + column;
    strip.signed_residual = filter.residual_dtype == DType::i8;
  }
}

/// Weights with another zero point would need the sum of each window.
bool is_symmetric(const Filter& filter) {
  const int32_t middle = filter.weights.dtype == DType::u8 ? 128 : 0;
  return std::ranges::all_of(filter.zero_points, [=](int32_t zero) { return zero == middle; });
}

}  // namespace

bool ImplicitGemm::is_light(const Machine& machine, const Filter& filter) {
  if (weight_bytes(filter) > filter.groups * kLightBytes) return false;
  if (filter.x_dtype == DType::f32)
    return filter.y_dtype == DType::f32 && filter.weights.columns <= kLongestSum;
  return kDotsMixSigns && machine.instructions().byte_dots && width_of(filter.x_dtype) == 1 &&
         width_of(filter.y_dtype) == 1 && is_symmetric(filter);
}

bool ImplicitGemm::takes_groups(const Machine& machine, const Filter& filter) {
  return filter.groups > 1 && filter.taps <= kMostRuns &&
         filter.group_inputs() * width_of(filter.x_dtype) % kStepBytes == 0 &&
         is_light(machine, filter);
}

bool ImplicitGemm::pays(const Machine& machine, const Filter& filter, const Window& window) {
  if (filter.groups > 1) return takes_groups(machine, filter);
  return window.places() >= machine.workers() * kFewestPlaces &&
         window.depth().kernel * window.height().kernel * runs_across(filter, window) <=
             kMostRuns &&
         is_light(machine, filter);
}

ImplicitGemm::ImplicitGemm(const Machine& machine, const Filter& filter,
                           std::span<const Panels> groups, const Window& window,
                           const Operands& operands)
    : machine_(machine),
      filter_(filter),
      groups_(groups),
      window_(window),
      operands_(operands),
      bands_(bands_of(machine, filter, window)),
      pixel_bytes_(window.channels * width_of(filter.x_dtype)),
      band_bytes_(pixel_bytes_ / bands_),
      gathered_rows_(
          kTileRows *
          std::clamp<size_t>(kGatheredBytes / (kTileRows * window.taps() * band_bytes_), 2, 16)),
      gatherer_(window, operands.x, bands_, width_of(filter.x_dtype), operands.zero_point) {
  const auto& [depth, height, width] = window.axes;
  const size_t across = runs_across(filter, window);
  const size_t gathered_run = width.kernel / across * band_bytes_;
  in_place_ = gathered_run % kStepBytes == 0;
  for (int64_t z = 0; z < depth.span(); z += depth.dilation) {
    for (int64_t y = 0; y < height.span(); y += height.dilation) {
      for (size_t tap = 0; tap < across; ++tap, ++num_runs_) {
        const size_t row = (z * height.in) + y;
        image_runs_[num_runs_] = ((row * width.in) + (tap * width.dilation)) * pixel_bytes_;
        gathered_runs_[num_runs_] = num_runs_ * gathered_run;
      }
    }
  }
}

size_t ImplicitGemm::gathered_bytes() const {
  // A row's last step may reach beyond it, where the weights are zero.
  return round_up((gathered_rows_ * window_.taps() * band_bytes_) + kStepBytes, 2 * kCacheLine);
}

void ImplicitGemm::run() const {
  const size_t tiles = ceil_div(window_.places(), kTileRows);
  const size_t products = kTileRows * ceil_div(weight_bytes(filter_), kStepBytes * bands_);
  const size_t most = ceil_div(kPieceProducts, products);
  const auto cut = [&](size_t begin, size_t limit) {
    return std::min({begin + most, limit, round_up(begin + 1, tiles)});
  };
  const auto run_piece = [&](const Piece& piece, size_t worker) {
    const size_t first = piece.begin % tiles * kTileRows;
    const size_t last = std::min(first + ((piece.end - piece.begin) * kTileRows), window_.places());
    run_segment({piece.begin / tiles, first, last},
                operands_.scratch + (worker * gathered_bytes()));
  };
  parallel_pieces(machine_, bands_ * tiles, ceil_div(kProductsWorthAThread, products), cut,
                  run_piece);
}

std::optional<int64_t> ImplicitGemm::origin_of(size_t line) const {
  const auto& [depth, height, width] = window_.axes;
  const size_t plane = line / height.out;
  const int64_t z = depth.start(plane % depth.out);
  const int64_t y = height.start(line % height.out);
  if (z < 0 || z + depth.span() > depth.in || y < 0 || y + height.span() > height.in) return {};
  const int64_t image = plane / depth.out;
  return (((((image * depth.in) + z) * height.in) + y) * width.in) - width.before;
}

void ImplicitGemm::run_segment(Segment segment, std::byte* scratch) const {
  auto [band, first, last] = segment;
  if (!in_place_) return run_gathered(segment, scratch);
  if (std::ranges::all_of(window_.axes, &WindowAxis::is_pointwise))
    return run_in_place(segment, first);
  const WindowAxis& width = window_.width();
  const WindowAxis::Range inner = width.inner();
  for (size_t line = first / width.out; line * width.out < last; ++line) {
    // The edges of two lines are gathered together, with enough neighbours for whole tiles.
    const size_t start = line * width.out;
    const size_t begin = first + round_up(std::max(first, start + inner.first) - first, kTileRows);
    const size_t end = std::min(last, start + inner.last);
    const auto origin = begin + kTileRows <= end ? origin_of(line) : std::nullopt;
    if (!origin) continue;
    run_gathered({band, first, begin}, scratch);
    first = end - ((end - begin) % kTileRows);
    run_in_place({band, begin, first}, *origin + ((begin - start) * width.stride));
  }
  run_gathered({band, first, last}, scratch);
}

void ImplicitGemm::run_in_place(Segment segment, int64_t pixel) const {
  Strip strip;
  strip.x = static_cast<const std::byte*>(operands_.x) + (pixel * pixel_bytes_) +
            (segment.band * band_bytes_);
  strip.place_step = window_.width().stride * pixel_bytes_;
  strip.runs = {image_runs_.data(), num_runs_};
  multiply(strip, segment);
}

void ImplicitGemm::run_gathered(Segment segment, std::byte* scratch) const {
  Strip strip;
  strip.x = scratch;
  strip.place_step = window_.taps() * band_bytes_;
  strip.runs = {gathered_runs_.data(), groups_.size() == 1 ? 1 : num_runs_};
  for (size_t place = segment.first; place < segment.last; place += gathered_rows_) {
    const size_t count = std::min(gathered_rows_, segment.last - place);
    gatherer_.gather(segment.band, place, count, scratch, strip.place_step);
    multiply(strip, {segment.band, place, place + count});
  }
}

void ImplicitGemm::multiply(Strip strip, Segment segment) const {
  const size_t members = groups_.size() / bands_;
  strip.places = segment.last - segment.first;
  strip.groups = groups_.subspan(segment.band * members, members);
  set_output(strip, filter_, operands_, segment.first, segment.band * members * groups_[0].columns);
  multiply_strip(machine_, strip);
}

void ImplicitGemm::run_pixels(const Machine& machine, const Filter& filter, const Panels& weights,
                              const Operands& operands, size_t count) {
  constexpr size_t kOneRun[] = {0};
  Strip strip;
  strip.x = static_cast<const std::byte*>(operands.x);
  strip.places = count;
  strip.place_step = weights.depth * sizeof(float);
  strip.runs = kOneRun;
  strip.groups = {&weights, 1};
  set_output(strip, filter, operands, 0, 0);
  multiply_strip(machine, strip);
}

}  // namespace backplane::cpu
