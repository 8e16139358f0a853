#include "runtime/data/examples/digest.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <new>
#include <vector>

#include "env/base/file.h"

namespace xlaunch {
namespace {

XXH3_state_t* as_state(void* state) {
  return static_cast<XXH3_state_t*>(state);
}

}  // namespace

Digest::Digest()
    : state_(XXH3_createState(), [](void* state) { XXH3_freeState(as_state(state)); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(as_state(state_.get()));
}

Digest& Digest::add(int64_t number) {
  XXH3_128bits_update(as_state(state_.get()), &number, sizeof number);
  return *this;
}

Digest& Digest::add(std::string_view bytes) {
  add(std::ssize(bytes));
  XXH3_128bits_update(as_state(state_.get()), bytes.data(), bytes.size());
  return *this;
}

Digest& Digest::add_file(const fs::path& path) {
  const File file = File::open(path);
  const int64_t size = file.size();
  add(size);
  std::vector<char> block(std::min<int64_t>(size, 256 << 10));
  for (int64_t at = 0; at < size; at += std::ssize(block)) {
    const size_t bytes = std::min<size_t>(block.size(), size - at);
    file.read_at(at, block.data(), bytes);
    XXH3_128bits_update(as_state(state_.get()), block.data(), bytes);
  }
  return *this;
}

std::string Digest::hex() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(as_state(state_.get()));
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

uint64_t Digest::number() const {
  return XXH3_128bits_digest(as_state(state_.get())).low64;
}

}  // namespace xlaunch
