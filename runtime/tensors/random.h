#pragma once

#include <cstdint>
#include <string_view>

namespace xlaunch {

// Counter-based randomness: a value is a pure function of what it is for (seed, step, row, layer,
// element), so it is the same on every layout, on recomputation and after a resume.
// Checkpoints rely on these exact functions.
class RandomKey {
 public:
  constexpr RandomKey() = default;
  constexpr explicit RandomKey(uint64_t seed) : state_(mix(seed + increment)) {}

  // An independent key for one of many things.
  constexpr RandomKey fold(uint64_t index) const { return RandomKey(bits(index)); }
  constexpr RandomKey fold(std::string_view name) const {
    RandomKey key = *this;
    for (const char c : name) key = key.fold(static_cast<unsigned char>(c));
    return key;
  }

  // Element `counter` of this key's SplitMix64 stream.
  constexpr uint64_t bits(uint64_t counter) const {
    return mix(state_ + (counter + 1) * increment);
  }
  // In [0, 1).
  constexpr float uniform(uint64_t counter) const {
    return static_cast<float>(bits(counter) >> 40) * 0x1p-24F;
  }

  constexpr uint64_t state() const { return state_; }

  static constexpr uint64_t increment = 0x9E3779B97F4A7C15;

 private:
  static constexpr uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  }

  uint64_t state_ = 0;
};

}  // namespace xlaunch
