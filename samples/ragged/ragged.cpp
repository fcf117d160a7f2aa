// ragged [DEVICE]: pools the embeddings of shopping baskets of different lengths, with no padding.
#include <backplane/backplane.hpp>
#include <iostream>

namespace bp = backplane;

template <class T>
static void print_rows(const char* title, const bp::Tensor& matrix) {
  const std::vector<T> elements = matrix.to_vector<T>();
  const auto width = static_cast<size_t>(matrix.shape()[1]);
  std::cout << title << " on " << matrix.device() << ":";
  for (size_t i = 0; i < elements.size(); ++i) {
    std::cout << (i % width == 0 ? " [" : " ") << elements[i] << ((i + 1) % width == 0 ? "]" : "");
  }
  std::cout << '\n';
}

int main(int argc, char** argv) try {
  const bp::Runtime runtime;
  const bp::Device device = argc > 1 ? runtime.device(argv[1]) : bp::Device();

  // Four products, each with an embedding of two numbers.
  const auto table = bp::Tensor::from<float>({1, 0, 0, 1, 2, 2, 4, -4}, {4, 2}).to(device);
  // Three baskets: {0, 1, 2}, {} and {3, 0}. The values and the offsets move as one object.
  const auto products = bp::Tensor::from<int64_t>({0, 1, 2, 3, 0}, {5});
  const auto offsets = bp::Tensor::from<int64_t>({0, 3, 3, 5}, {4});
  const auto baskets = bp::RaggedTensor(products, offsets).to(device);

  const int64_t nothing = -1;
  print_rows<int64_t>("baskets", baskets.to_padded(&nothing).first);
  for (const char* mode : {"sum", "mean", "max"}) {
    print_rows<float>(mode, runtime.op("EmbeddingBag", {table, baskets}, {{"mode", mode}}));
  }
} catch (const bp::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
