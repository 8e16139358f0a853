#include "runtime/telemetry/times.h"

#include <fmt/format.h>

#include <numeric>

namespace xlaunch {

Times& Times::operator+=(const Times& other) {
  for (const Activity activity : activities) (*this)[activity] += other[activity];
  return *this;
}

double Times::total() const {
  return std::accumulate(seconds_.begin(), seconds_.end(), 0.0);
}

double Times::computing() const {
  return (*this)[Activity::forward] + (*this)[Activity::backward] + (*this)[Activity::optimizer];
}

double Times::share(double seconds) const {
  return total() > 0 ? seconds / total() : 0;
}

const char* phrase_for(Activity activity) {
  if (activity == Activity::waiting) return "waiting for peers";
  return activity == Activity::data ? "waiting for data" : name_of(activity);
}

std::string describe(const Times& times) {
  std::string text;
  for (const Activity activity : activities) {
    const double percent = 100 * times.share(times[activity]);
    if (activity > Activity::data && percent < 0.05) continue;
    text += fmt::format("{}{} {:.1f}%", text.empty() ? "" : ", ", phrase_for(activity), percent);
  }
  return text;
}

}  // namespace xlaunch
