#include "runtime/data/files/left_out.h"

#include <fmt/ranges.h>

#include <ranges>
#include <set>

#include "env/base/error.h"

namespace xlaunch {

void LeftOut::announce(std::string_view place) const {
  constexpr size_t most_named = 100;
  for (const auto& [why, listed] : names_) {
    const std::set<std::string> names(listed.begin(), listed.end());
    notice("{}: left out ({}): {}{}", place, why,
           fmt::join(names | std::views::take(most_named), " "),
           names.size() > most_named ? fmt::format(" and {} more", names.size() - most_named) : "");
  }
}

}  // namespace xlaunch
