#pragma once

#include <initializer_list>

namespace xlaunch {

// The directions in which a job's ranks are arranged.
enum class Axis { replicate, shard, tensor };

// A set of axes. The ranks that differ only on them form one group.
class Axes {
 public:
  constexpr Axes() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): one axis stands wherever a set may.
  constexpr Axes(Axis axis) : bits_(1U << static_cast<unsigned>(axis)) {}
  constexpr Axes(std::initializer_list<Axis> axes) {
    for (const Axis axis : axes) bits_ |= Axes(axis).bits_;
  }

  constexpr bool has(Axis axis) const { return (bits_ & Axes(axis).bits_) != 0; }
  constexpr Axes others() const {
    Axes rest;
    rest.bits_ = ~bits_;
    return rest;
  }
  bool operator==(const Axes&) const = default;

 private:
  unsigned bits_ = 0;
};

// Ranks that differ on these axes read different rows.
inline constexpr Axes data_axes{Axis::replicate, Axis::shard};

// Where a unit of parameters lies on the mesh. Its gradient is summed over both sets.
// The memory plan counts every unit as if it had these defaults.
struct Sharding {
  // Each of these ranks keeps and updates one shard of the unit.
  Axes sharded = Axis::shard;
  // These ranks keep the same shard.
  Axes replicated = Axis::replicate;

  bool operator==(const Sharding&) const = default;
};

}  // namespace xlaunch
