// Shows a few handwritten digits, classifies them with a small CNN, and says where it ran.
//
//     digits [DEVICES]
#include <algorithm>
#include <backplane/backplane.hpp>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

namespace {

constexpr int kSide = 8;
constexpr int kPixels = kSide * kSide;
constexpr int kClasses = 10;
constexpr int kDarkest = 16;
constexpr int kPerLine = 4;
constexpr int kColumn = (2 * kSide) + 3;

struct Samples {
  std::vector<int> labels;
  std::vector<float> pixels;
};

/// Each line of the file has a label and 64 pixels.
Samples read_samples(const std::string& path) {
  std::ifstream file(path);
  Samples samples;
  for (int label = 0; file >> label;) {
    samples.labels.push_back(label);
    for (int i = 0; i < kPixels; ++i) file >> samples.pixels.emplace_back();
  }
  if (samples.labels.empty()) throw std::runtime_error("cannot read " + path);
  return samples;
}

std::string draw_row(const float* pixels) {
  const std::string shades = " .:+#@";
  std::string text;
  for (int x = 0; x < kSide; ++x) {
    const int ink = std::clamp(static_cast<int>(pixels[x]), 0, kDarkest);
    text.append(2, shades[ink * shades.size() / (kDarkest + 1)]);
  }
  return text;
}

void show(const Samples& samples, const float* probabilities) {
  const int count = static_cast<int>(samples.labels.size());
  int right = 0;
  std::cout << std::left;
  for (int first = 0; first < count; first += kPerLine) {
    const int end = std::min(first + kPerLine, count);
    for (int y = 0; y < kSide; ++y) {
      for (int i = first; i < end; ++i) {
        std::cout << std::setw(kColumn) << draw_row(&samples.pixels[(i * kPixels) + (y * kSide)]);
      }
      std::cout << '\n';
    }
    for (int i = first; i < end; ++i) {
      const float* row = &probabilities[i * kClasses];
      const auto digit = std::max_element(row, row + kClasses) - row;
      right += digit == samples.labels[i] ? 1 : 0;
      const int percent = static_cast<int>(100 * row[digit]);
      std::cout << std::setw(kColumn)
                << "  reads " + std::to_string(digit) + " (" + std::to_string(percent) + "%)";
    }
    std::cout << "\n\n";
  }
  std::cout << right << " of " << count << " match their labels.\n\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const Samples samples = read_samples(DIGITS_FOLDER "/samples.txt");
  const auto count = static_cast<int64_t>(samples.labels.size());

  const backplane::Runtime runtime;
  const auto program = runtime.compile(DIGITS_FOLDER "/digits.onnx", argc > 1 ? argv[1] : "auto");
  const auto images = backplane::Tensor::from(samples.pixels, {count, 1, kSide, kSide});
  const auto outputs = program.run({{"images", images}});

  show(samples, outputs[0].data<float>());
  std::cout << program.plan();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
