#include "runtime/formats/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

#include "env/base/file.h"

namespace xlaunch {

Checksum::Checksum() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(state_.get());
}

Checksum& Checksum::add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Checksum::hex() const {
  return fmt::format("{:016x}", XXH3_64bits_digest(state_.get()));
}

std::string checksum_of_file(const fs::path& path, const std::function<void()>& on_progress) {
  const File file = File::open(path);
  Checksum checksum;
  std::string block(256 << 10, '\0');
  for (int64_t at = 0, size = file.size(); at < size; at += std::ssize(block)) {
    block.resize(std::min(std::ssize(block), size - at));
    file.read_at(at, block.data(), block.size());
    checksum.add(block);
    on_progress();
  }
  return checksum.hex();
}

}  // namespace xlaunch
