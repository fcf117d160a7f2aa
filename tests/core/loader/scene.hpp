// Sets up what a runtime finds around it: variables, folders, and the probe plugin.
#pragma once

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace scene {

using Catch::Matchers::ContainsSubstring;
using Strings = std::vector<std::string>;
using Settings = std::vector<std::pair<std::string, std::string>>;

/// Sets environment variables while it lives.
class Variables {
 public:
  explicit Variables(Settings settings) : settings_(std::move(settings)) {
    for (const auto& [name, value] : settings_) setenv(name.c_str(), value.c_str(), 1);
  }
  Variables(const Variables&) = delete;
  Variables& operator=(const Variables&) = delete;
  ~Variables() {
    for (const auto& setting : settings_) unsetenv(setting.first.c_str());
  }

 private:
  Settings settings_;
};

/// A temporary folder.
class Folder {
 public:
  Folder() : path(std::filesystem::temp_directory_path() / "backplane-XXXXXX") {
    REQUIRE(mkdtemp(path.data()) != nullptr);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { std::filesystem::remove_all(path); }

  /// Both return the new file's path.
  std::string write(const std::string& name, const std::string& text) const {
    const std::filesystem::path file = path + "/" + name;
    std::filesystem::create_directories(file.parent_path());
    FILE* stream = std::fopen(file.c_str(), "w");
    std::fwrite(text.data(), 1, text.size(), stream);
    std::fclose(stream);
    return file;
  }
  std::string copy(const std::string& from, const std::string& name) const {
    std::filesystem::copy_file(from, path + "/" + name);
    return path + "/" + name;
  }

  std::string path;
};

/// A log callback that keeps the probe's lines, without their prefix, in the Strings at `user`.
inline void keep_calls(void* user, int32_t /*level*/, const char* message) {
  const std::string line = message;
  if (line.starts_with("probe: ")) static_cast<Strings*>(user)->push_back(line.substr(7));
}

}  // namespace scene
