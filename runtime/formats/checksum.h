#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace xlaunch {

// XXH3 of a stream of bytes, as `xxhsum -H3` gives it.
class Checksum {
 public:
  Checksum();

  Checksum& add(std::string_view bytes);
  std::string hex() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

// Calls `on_progress` after each block.
std::string checksum_of_file(const std::filesystem::path& path,
                             const std::function<void()>& on_progress);

}  // namespace xlaunch
