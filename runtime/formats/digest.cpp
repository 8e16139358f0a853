#include "runtime/formats/digest.h"

// Inline, because the launcher may need no library but C's.
#define XXH_INLINE_ALL
#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

#include "env/base/file.h"

namespace xlaunch {

// One state gives the hashes of both widths.
struct Digest::State : XXH3_state_t {};

Digest::Digest() : state_(new State(), [](State* state) { delete state; }) {
  XXH3_64bits_reset(state_.get());
}

Digest& Digest::append(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Digest& Digest::append_file(const fs::path& path, const std::function<void()>& on_progress) {
  const File file = File::open(path);
  const int64_t size = file.size();
  std::string block(std::min<int64_t>(size, 256 << 10), '\0');
  for (int64_t at = 0; at < size; at += std::ssize(block)) {
    block.resize(std::min(std::ssize(block), size - at));
    file.read_at(at, block.data(), block.size());
    append(block);
    if (on_progress) on_progress();
  }
  return *this;
}

Digest& Digest::add(int64_t number) {
  return append({reinterpret_cast<const char*>(&number), sizeof number});
}

Digest& Digest::add(std::string_view bytes) {
  return add(std::ssize(bytes)).append(bytes);
}

Digest& Digest::add_file(const fs::path& path) {
  return add(File::open(path).size()).append_file(path);
}

std::string Digest::checksum() const {
  return fmt::format("{:016x}", XXH3_64bits_digest(state_.get()));
}

std::string Digest::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

uint64_t Digest::number() const {
  return XXH3_128bits_digest(state_.get()).low64;
}

}  // namespace xlaunch
