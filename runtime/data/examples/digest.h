#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace xlaunch {

// A 128-bit hash of a sequence of fields, for cache keys and fingerprints.
class Digest {
 public:
  Digest();

  Digest& add(int64_t number);
  Digest& add(std::string_view bytes);
  Digest& add_file(const std::filesystem::path& path);

  // 32 hexadecimal digits.
  std::string hex() const;
  // Half of the bits.
  uint64_t number() const;

 private:
  std::unique_ptr<void, void (*)(void*)> state_;
};

}  // namespace xlaunch
