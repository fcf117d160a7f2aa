#include "device/cpu_limits.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "base/options.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

/// None if the file cannot be read.
std::vector<std::string> lines_of(const std::string& path) {
  struct Close {
    void operator()(FILE* file) const { std::fclose(file); }
  };
  const std::unique_ptr<FILE, Close> file(std::fopen(path.c_str(), "re"));
  std::string text;
  std::array<char, 4096> piece;
  while (const size_t size = file ? std::fread(piece.data(), 1, piece.size(), file.get()) : 0) {
    text.append(piece.data(), size);
  }
  return split(text, '\n');
}

std::string first_line(const std::string& path) {
  const std::vector<std::string> lines = lines_of(path);
  return lines.empty() ? "" : lines[0];
}

bool lists(std::string_view commas, std::string_view word) {
  const std::vector<std::string> words = split(commas, ',');
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// This process's cgroup for a v1 controller, or for v2 if `controller` is empty.
std::optional<std::string> own_cgroup(const std::string& root, std::string_view controller) {
  for (const std::string& line : lines_of(root + "/proc/self/cgroup")) {  // ID:CONTROLLERS:PATH
    const size_t start = line.find(':') + 1;
    const size_t end = line.find(':', start);
    if (end == std::string::npos) continue;
    if (controller.empty() ? start == end : lists(line.substr(start, end - start), controller)) {
      return line.substr(end + 1);
    }
  }
  return std::nullopt;
}

/// That cgroup's folder, and those of its parents as far as they are mounted.
std::vector<std::string> cgroup_folders(const std::string& root,
                                        std::span<const std::string> mounts,
                                        std::string_view controller) {
  const std::optional<std::string> own = own_cgroup(root, controller);
  std::vector<std::string> folders;
  for (const std::string& mount : mounts) {  // ID PARENT DEVICE TOP POINT ... TYPE SOURCE OPTIONS
    if (!own || mount.find(" - cgroup") == std::string::npos) continue;
    const std::vector<std::string> fields = split(mount, ' ');
    if (fields.size() < 10) continue;
    const bool v2 = fields[fields.size() - 3] == "cgroup2";
    if (controller.empty() ? !v2 : !lists(fields.back(), controller)) continue;
    const std::string top = fields[3] == "/" ? "" : fields[3];
    if (!(*own + "/").starts_with(top + "/")) continue;
    folders.push_back(root + fields[4]);
    for (const std::string& step : split(own->substr(top.size()), '/')) {
      folders.push_back(concat(folders.back(), "/", step));
    }
  }
  return folders;
}

/// "max" and "-1" mean no limit.
size_t whole_cpus(std::string_view quota, std::string_view period) {
  const size_t divisor = parse_count(period).value_or(0);
  const std::optional<size_t> time = parse_count(quota);
  return time && divisor > 0 ? *time / divisor : SIZE_MAX;
}

/// Counts a list such as "0-3,8".
size_t listed_cpus(std::string_view list) {
  size_t count = 0;
  for (const std::string& range : split(list, ',')) {
    const auto first = parse_count(range.substr(0, range.find('-')));
    const auto last = parse_count(range.substr(range.find('-') + 1));
    if (first && last && *first <= *last) count += *last - *first + 1;
  }
  return count == 0 ? SIZE_MAX : count;
}

size_t affinity_cpus() {
  std::array<cpu_set_t, 16> mask{};  // One set holds only 1,024 CPUs.
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) {
    return std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L);
  }
  return CPU_COUNT_S(sizeof mask, mask.data());
}

}  // namespace

CpuLimits read_cpu_limits(const std::string& root) {
  CpuLimits limits;
  limits.affinity = affinity_cpus();
  const auto narrow = [](size_t& limit, size_t value) { limit = std::min(limit, value); };
  narrow(limits.cpuset, listed_cpus(first_line(root + "/sys/devices/system/cpu/online")));
  const std::vector<std::string> mounts = lines_of(root + "/proc/self/mountinfo");
  for (const std::string& folder : cgroup_folders(root, mounts, "")) {
    const std::vector<std::string> words = split(first_line(folder + "/cpu.max"), ' ');
    if (words.size() == 2) narrow(limits.quota, whole_cpus(words[0], words[1]));
    narrow(limits.cpuset, listed_cpus(first_line(folder + "/cpuset.cpus.effective")));
  }
  for (const std::string& folder : cgroup_folders(root, mounts, "cpu")) {
    narrow(limits.quota, whole_cpus(first_line(folder + "/cpu.cfs_quota_us"),
                                    first_line(folder + "/cpu.cfs_period_us")));
  }
  for (const std::string& folder : cgroup_folders(root, mounts, "cpuset")) {
    narrow(limits.cpuset, listed_cpus(first_line(folder + "/cpuset.cpus")));
  }
  if (limits.cpuset == SIZE_MAX) limits.cpuset = limits.affinity;
  return limits;
}

size_t thread_count(const CpuLimits& limits, size_t ranks) {
  return std::max<size_t>(std::min({limits.affinity, limits.cpuset / ranks, limits.quota / ranks}),
                          1);
}

}  // namespace bp
