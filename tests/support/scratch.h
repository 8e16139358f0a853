#pragma once

#include <filesystem>
#include <string_view>

namespace xlaunch::test {

// A temporary folder that goes with its owner.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::filesystem::path& path() const { return path_; }
  // Writes a file, and any folders above it, and returns its path.
  std::filesystem::path write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace xlaunch::test
