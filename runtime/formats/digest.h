#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace xlaunch {

// XXH3, for checksums, cache keys and fingerprints. Stored files hold all three, so what is hashed
// for a given call must never change.
class Digest {
 public:
  Digest();

  // Bytes as they are: two calls equal one with both.
  Digest& append(std::string_view bytes);
  // Calls `on_progress` after each block.
  Digest& append_file(const std::filesystem::path& path,
                      const std::function<void()>& on_progress = {});

  // Fields. Each of the last two begins with its length, so that no two sequences look alike.
  Digest& add(int64_t number);
  Digest& add(std::string_view bytes);
  Digest& add_file(const std::filesystem::path& path);

  // The 64-bit hash in 16 hexadecimal digits, as `xxhsum -H3` gives it.
  std::string checksum() const;
  // The 128-bit hash in 32 hexadecimal digits, and its lower half.
  std::string hex() const;
  uint64_t number() const;

 private:
  struct State;
  std::unique_ptr<State, void (*)(State*)> state_;
};

}  // namespace xlaunch
