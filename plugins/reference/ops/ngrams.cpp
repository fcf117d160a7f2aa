// TfIdfVectorizer, over integers.
#include <algorithm>
#include <map>

#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// Each n-gram of the pool that has a wanted length, with its place in the pool.
std::map<Ints, Index> read_pool(const Task& task) {
  const Ints pool = task.list("pool_int64s");
  Ints starts = task.list("ngram_counts");
  starts.push_back(std::ssize(pool));
  std::map<Ints, Index> grams;
  Index place = 0;
  for (Index n = 1; n < std::ssize(starts); ++n) {
    check_range("ngram_counts", starts[n - 1], 0, std::min<Index>(starts[n], std::ssize(pool)));
    const bool wanted =
        n >= task.get_int("min_gram_length") && n <= task.get_int("max_gram_length");
    for (Index i = starts[n - 1]; i + n <= std::min<Index>(starts[n], std::ssize(pool));
         i += n, ++place) {
      if (wanted) grams.emplace(Ints(pool.begin() + i, pool.begin() + i + n), place);
    }
  }
  check_range("the number of n-grams", place, 0, std::ssize(task.get_ints("ngram_indexes")));
  return grams;
}

/// How often each n-gram of the pool occurs in a row.
Reals count_grams(const Task& task, const std::map<Ints, Index>& grams, const Ints& row) {
  const Index length = std::ssize(row);
  const Index longest = std::min<Index>(length, std::ssize(task.get_ints("ngram_counts")));
  const Index widest = std::min(task.get_int("max_skip_count"), length) + 1;
  Reals counts(task.get_ints("ngram_indexes").size());
  for (Index step = 1; step <= widest; ++step) {
    for (Index first = 0; first < length; ++first) {
      Ints gram;
      for (Index i = first; i < length && std::ssize(gram) < longest; i += step) {
        gram.push_back(row[i]);
        const auto found = grams.find(gram);
        // A single item skips nothing, so it is counted for one step only.
        if (found != grams.end() && (step == 1 || gram.size() > 1)) ++counts[found->second];
      }
    }
  }
  return counts;
}

void tf_idf_vectorizer(const Task& task) {
  const Value y = task.output(0);
  const auto grams = read_pool(task);
  const auto columns = task.get_ints("ngram_indexes");
  const auto weights = task.get_floats("weights");
  const std::string_view mode = task.get_string("mode");
  Ints row(task.input(0).dim(-1));
  Reals result(count(y));
  for (Index r = 0; r < count(y) / y.dim(-1); ++r) {
    load(task.input(0), r * std::ssize(row), std::ssize(row), row.data());
    const Reals counts = count_grams(task, grams, row);
    for (size_t i = 0; i < columns.size(); ++i) {
      check_range("ngram_indexes", columns[i], 0, y.dim(-1) - 1);
      const double weight = mode == "TF" || i >= weights.size() ? 1 : weights[i];
      result[r * y.dim(-1) + columns[i]] +=
          weight * (mode == "IDF" ? std::min(counts[i], 1.0) : counts[i]);
    }
  }
  write(y, result);
}

}  // namespace

void add_ngrams(Kernels& kernels) { kernels.add("TfIdfVectorizer", tf_idf_vectorizer); }

}  // namespace reference
