#include "base/shared_memory.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstring>
#include <random>

#include "isolate/message.hpp"
#include "isolate/staging.hpp"

using namespace bp;
using namespace bp::isolate;

TEST_CASE("shared blocks never overlap, and zeros are zeros after any use") {
  struct Block {
    std::shared_ptr<void> data;
    size_t size;
    char mark;
  };
  std::mt19937 random(1);
  std::vector<Block> blocks(16);
  for (int round = 1; round <= 400; ++round) {
    Block& block = blocks[random() % blocks.size()];
    const auto holds = [&block](char mark) {
      const auto* first = static_cast<const char*>(block.data.get());
      return block.size == 0 ||
             (*first == mark && std::memcmp(first, first + 1, block.size - 1) == 0);
    };
    REQUIRE(holds(block.mark));
    const auto use = static_cast<SharedUse>(random() % 3);
    block.size = random() % (size_t{2} << (random() % 22));
    block.data = shared_block(block.size, use);
    REQUIRE(reinterpret_cast<uintptr_t>(block.data.get()) % 256 == 0);
    if (use == SharedUse::zeros) REQUIRE(holds(0));
    block.mark = static_cast<char>(round | 1);
    std::memset(block.data.get(), block.mark, block.size);
  }
  const std::weak_ptr<const SharedFile> file = find_shared(blocks[0].data.get()).file;
  CHECK(ftruncate(file.lock()->descriptor, 0) != 0);
  blocks.clear();
  CHECK(file.expired());
  CHECK(allocate_shared(size_t{1} << 45U, SharedUse::work) == nullptr);
}

TEST_CASE("a fork and its parent do not see each other's writes to a shared block") {
  const std::shared_ptr<void> block = shared_block(1, SharedUse::work);
  volatile char& byte = *static_cast<char*>(block.get());
  byte = 1;
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  char token = 0;
  const pid_t pid = fork();
  if (pid == 0) {
    const bool kept = read(ends[0], &token, 1) == 1 && byte == 1 && !find_shared(block.get()).file;
    byte = 3;
    _exit(kept ? 0 : 1);
  }
  byte = 2;
  REQUIRE(write(ends[1], &token, 1) == 1);
  int status = -1;
  waitpid(pid, &status, 0);
  CHECK(status == 0);
  CHECK(byte == 2);
}

TEST_CASE("a reader refuses a size that its message does not bear out") {
  const Message message = Message(Kind::done).put_text("eight ch");
  const auto read = [&](uint64_t size) {
    Words words = message.words();
    words[1] = size;
    Reader reader(words);
    reader.word();
    return std::string(reader.bytes());
  };
  CHECK(read(8) == "eight ch");
  for (const uint64_t size : {uint64_t{7}, uint64_t{16}, uint64_t{1} << 40U, UINT64_MAX})
    CHECK_THROWS_AS(read(size), Malformed);
  CHECK_THROWS_AS(Reader({}).word(), Malformed);
  CHECK_THROWS_AS(Reader(Words{2, 0}).count(), Malformed);
}

TEST_CASE("staged memory is copied once, and back only if its work has succeeded") {
  const Host host({}, nullptr, nullptr, 1);
  Staging staging(host);
  std::string text = "abcdef";
  const auto copy_of = [&](const Staging::Range& range) {
    const SharedPlace place = staging.place(range);
    return place.file->start + place.offset;
  };
  char* copy = copy_of({text.data(), 4, true, true});
  CHECK(copy_of({&text[1], 2, true, false}) == copy + 1);
  CHECK(staging.conflicts({&text[3], 2, true, false}));
  CHECK_FALSE(staging.conflicts({&text[4], 2, true, false}));
  copy[0] = 'A';
  const uint64_t first = staging.seal();
  *copy_of({&text[5], 1, false, true}) = 'F';
  staging.deliver(first, true);
  CHECK(text == "Abcdef");
  staging.deliver_all(false);
  CHECK(text == "Abcdef");
}
