#include "runtime/job/plan/cut.h"

#include <fmt/format.h>

#include "env/base/words.h"

namespace xlaunch {

std::string describe(const Cut& cut) {
  return fmt::format("{} cut to max_length, losing {}, {} of them from {}",
                     count_text(cut.examples, "example"), count_text(cut.tokens, "token"),
                     fmt::group_digits(cut.targets), count_text(cut.answers, "answer"));
}

}  // namespace xlaunch
