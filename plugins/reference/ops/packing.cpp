// Pack, Unpack, and the block formats of DequantizePacked.
#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/minifloat.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// Groups of `digits` codes are numbers in base `radix`, each stored in `width` bits.
struct Grouping {
  explicit Grouping(const Task& task)
      : radix(task.get_int("radix", int64_t{1} << std::clamp<int64_t>(task.get_int("bits"), 0, 8))),
        digits(task.get_int("group_size", 1)) {
    uint64_t numbers = 1;
    for (Index i = 0; i < digits; ++i) numbers *= radix;
    width = static_cast<Index>(std::bit_width(numbers - 1));
  }

  uint64_t radix;
  Index digits;
  Index width;
};

void pack(const Task& task) {
  const Grouping grouping(task);
  const Lanes from(task.input(0), task.axis());
  const Lanes to(task.output(0), task.axis());
  const auto word = static_cast<Index>(bits(task.output(0).dtype()));
  Ints codes(from.length);
  for (Index lane = 0; lane < from.count(); ++lane) {
    load(task.input(0), from.start(lane), from.length, codes.data(), from.step);
    Ints words(to.length);
    for (Index first = 0, bit = 0; first < from.length; first += grouping.digits) {
      uint64_t number = 0;
      for (Index i = std::min(from.length, first + grouping.digits); i-- > first;) {
        check_range("code", codes[i], 0, static_cast<Index>(grouping.radix) - 1);
        number = number * grouping.radix + codes[i];
      }
      for (Index i = 0; i < grouping.width; ++i, ++bit) {
        words[bit / word] |= static_cast<int64_t>((number >> i) & 1U) << (bit % word);
      }
    }
    store(task.output(0), to.start(lane), to.length, words.data(), to.step);
  }
}

void unpack(const Task& task) {
  const Grouping grouping(task);
  const Lanes from(task.input(0), task.axis());
  const Lanes to(task.output(0), task.axis());
  const auto word = static_cast<Index>(bits(task.input(0).dtype()));
  check_range("count", to.length, 0, from.length * word / grouping.width * grouping.digits);
  Ints words(from.length);
  Ints codes(to.length);
  for (Index lane = 0; lane < to.count(); ++lane) {
    load(task.input(0), from.start(lane), from.length, words.data(), from.step);
    for (Index first = 0, bit = 0; first < to.length; first += grouping.digits) {
      uint64_t number = 0;
      for (Index i = 0; i < grouping.width; ++i, ++bit) {
        number |= static_cast<uint64_t>((words[bit / word] >> (bit % word)) & 1) << i;
      }
      for (Index i = first; i < std::min(to.length, first + grouping.digits); ++i) {
        codes[i] = static_cast<int64_t>(number % grouping.radix);
        number /= grouping.radix;
      }
    }
    store(task.output(0), to.start(lane), to.length, codes.data(), to.step);
  }
}

/// The bytes of one GGUF block. Decoding is in f32, as the op defines it.
struct Block {
  const uint8_t* bytes;

  float half(int at) const {
    return static_cast<float>(Minifloat::of(DType::f16)->decode(bytes[at] + 256U * bytes[at + 1]));
  }
  float single(int at) const {
    float value = 0;
    std::memcpy(&value, bytes + at, sizeof value);
    return value;
  }
  float i8(int at) const { return static_cast<int8_t>(bytes[at]); }
  /// Field `i` of `width` bits. Each run of `run` bytes gives its lowest fields, then the next.
  int field(int at, int width, int run, int i) const {
    const int plane = i / run;
    const int planes = 8 / width;
    return (bytes[at + plane / planes * run + i % run] >> (plane % planes * width)) &
           ((1 << width) - 1);
  }
  int nibble(int at, int i) const { return field(at, 4, 16, i); }
  int five_bits(int at, int i) const { return nibble(at + 4, i) + 16 * field(at, 1, 1, i); }

  /// Q4_K and Q5_K: a 6-bit scale and a 6-bit minimum for each 32 codes.
  float scaled_k(int code, int i) const {
    const int j = i / 32;
    const auto six_bits = [&](int which) {
      const int low = bytes[4 + 4 * which + j % 4];
      return static_cast<float>(j < 4 ? low % 64
                                      : field(12, 4, 4, 4 * which + j % 4) + low / 64 * 16);
    };
    return half(0) * six_bits(0) * static_cast<float>(code) - half(2) * six_bits(1);
  }
};

float real(int code) { return static_cast<float>(code); }

float iq4(int code) {
  constexpr int8_t kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};
  return kLevels[code];
}

/// Twice the f4e2m1 value, with no negative zero.
float doubled_f4(int code) {
  return static_cast<float>(2 * Minifloat::of(DType::f4e2m1)->decode(code == 8 ? 0 : code));
}

/// Five base-3 digits to a byte, as a fraction of 256, in runs of 32, 16 and 4 bytes.
float tq1_0(Block b, int i) {
  const int at = i < 160 ? 0 : 32 + (i < 240 ? 0 : 16);
  const int run = i < 160 ? 32 : 16 / (i < 240 ? 1 : 4);
  i -= 5 * at;
  int fraction = b.bytes[at + i % run];
  for (int digit = 0; digit < i / run; ++digit) fraction = fraction * 3 % 256;
  return b.half(52) * real(fraction * 3 / 256 - 1);
}

float nvfp4(Block b, int i) {
  // Unsigned f8e4m3 without a NaN, whose code means zero.
  constexpr Minifloat kScale{3, 7, 0x80, 0x7F, Minifloat::Specials::none};
  const uint8_t code = b.bytes[i / 16];
  const double scale = code == kScale.largest ? 0 : std::fabs(kScale.decode(code));
  return static_cast<float>(scale / 2) * doubled_f4(b.field(4, 4, 8, i));
}

struct Format {
  std::string_view name;
  int elements;
  int bytes;
  float (*decode)(Block, int i);
};

constexpr Format kFormats[] = {
    {"gguf:q1_0", 128, 18,
     [](Block b, int i) { return b.half(0) * real(2 * b.field(2, 1, 1, i) - 1); }},
    {"gguf:q2_0", 64, 18, [](Block b, int i) { return b.half(0) * real(b.field(2, 2, 1, i) - 1); }},
    {"gguf:q4_0", 32, 18, [](Block b, int i) { return b.half(0) * real(b.nibble(2, i) - 8); }},
    {"gguf:q4_1", 32, 20,
     [](Block b, int i) { return b.half(0) * real(b.nibble(4, i)) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](Block b, int i) { return b.half(0) * real(b.five_bits(2, i) - 16); }},
    {"gguf:q5_1", 32, 24,
     [](Block b, int i) { return b.half(0) * real(b.five_bits(4, i)) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](Block b, int i) { return b.half(0) * b.i8(2 + i); }},
    {"gguf:q8_1", 32, 36, [](Block b, int i) { return b.half(0) * b.i8(4 + i); }},
    {"gguf:q2_k", 256, 84,
     [](Block b, int i) {
       const int scales = b.bytes[i / 16];
       return b.half(80) * real(scales % 16) * real(b.field(16, 2, 32, i)) -
              b.half(82) * real(scales / 16);
     }},
    {"gguf:q3_k", 256, 110,
     [](Block b, int i) {
       const int scale = b.field(96, 4, 8, i / 16) + 16 * b.field(104, 2, 4, i / 16) - 32;
       return b.half(108) * real(scale) *
              real(b.field(32, 2, 32, i) + 4 * b.field(0, 1, 32, i) - 4);
     }},
    {"gguf:q4_k", 256, 144, [](Block b, int i) { return b.scaled_k(b.field(16, 4, 32, i), i); }},
    {"gguf:q5_k", 256, 176,
     [](Block b, int i) {
       return b.scaled_k(b.field(48, 4, 32, i) + 16 * b.field(16, 1, 32, i), i);
     }},
    {"gguf:q6_k", 256, 210,
     [](Block b, int i) {
       const int code = b.field(0, 4, 64, i) + 16 * b.field(128, 2, 32, i) - 32;
       return b.half(208) * b.i8(192 + i / 16) * real(code);
     }},
    {"gguf:q8_k", 256, 292, [](Block b, int i) { return b.single(0) * b.i8(4 + i); }},
    {"gguf:iq4_nl", 32, 18, [](Block b, int i) { return b.half(0) * iq4(b.nibble(2, i)); }},
    {"gguf:iq4_xs", 256, 136,
     [](Block b, int i) {
       const int scale = b.field(4, 4, 1, i / 32) + 16 * b.field(2, 2, 1, i / 32) - 32;
       return b.half(0) * real(scale) * iq4(b.nibble(8, i));
     }},
    {"gguf:tq1_0", 256, 54, tq1_0},
    {"gguf:tq2_0", 256, 66,
     [](Block b, int i) { return b.half(64) * real(b.field(0, 2, 32, i) - 1); }},
    {"gguf:mxfp4", 32, 17,
     [](Block b, int i) {
       return std::ldexp(1.0F, b.bytes[0] - 128) * doubled_f4(b.nibble(1, i));
     }},
    {"gguf:nvfp4", 64, 36, nvfp4},
};

const Format& format_of(const backplane::plugin::Node& node) {
  for (const Format& format : kFormats) {
    if (format.name == node.get_string("format")) return format;
  }
  backplane::plugin::refuse("the formats that need a codebook (IQ1, IQ2, IQ3) are not implemented");
}

void dequantize_packed(const Task& task) {
  const Format& format = format_of(task);
  const Index blocks = count(task.output(0)) / format.elements;
  check_range("the number of bytes", count(task.input(0)), blocks * format.bytes,
              blocks * format.bytes);
  task.for_ranges(blocks, format.elements, [&](Index begin, Index end) {
    Reals values(format.elements);
    for (Index i = begin; i < end; ++i) {
      const Block block{task.input(0).data<uint8_t>() + i * format.bytes};
      for (int j = 0; j < format.elements; ++j) values[j] = format.decode(block, j);
      store(task.output(0), i * format.elements, format.elements, values.data());
    }
  });
}

}  // namespace

void add_packing(Kernels& kernels) {
  kernels.add({"DequantizePacked", dequantize_packed,
               [](const backplane::plugin::Node& node) { format_of(node); }});
  kernels.add("Pack", pack);
  kernels.add("Unpack", unpack);
}

}  // namespace reference
