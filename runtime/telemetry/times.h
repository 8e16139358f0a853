#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "env/worker/span.h"

namespace xlaunch {

inline constexpr std::array activities{
    Activity::forward, Activity::backward, Activity::optimizer, Activity::communication,
    Activity::waiting, Activity::data,     Activity::offload,   Activity::evaluation,
    Activity::saving,  Activity::other};

// Seconds for each activity.
class Times {
 public:
  double& operator[](Activity activity) { return seconds_.at(static_cast<size_t>(activity)); }
  double operator[](Activity activity) const { return seconds_.at(static_cast<size_t>(activity)); }
  Times& operator+=(const Times& other);

  double total() const;
  // Forward, backward and optimizer.
  double computing() const;
  // Of total(), or 0 if no time has passed.
  double share(double seconds) const;

 private:
  std::array<double, activities.size()> seconds_{};
};

// "forward 31%, backward 58%, optimizer 6%, communication 3%, waiting for peers 2%, ..."
std::string describe(const Times& times);
// As a sentence names it.
const char* phrase_for(Activity activity);

}  // namespace xlaunch
