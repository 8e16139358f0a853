#include "runtime/job/settings/objections.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "env/base/error.h"

namespace xlaunch {

namespace {

// A file with more faults than this is the wrong file.
constexpr ptrdiff_t most_named = 20;

}  // namespace

void Objections::add(std::string sentence) {
  if (std::ranges::count(sentences_, sentence) == 0) sentences_.push_back(std::move(sentence));
}

bool Objections::attempt(const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Refusal& refusal) {
    add(refusal.what());
    return false;
  }
}

void Objections::refuse_if_any() const {
  if (sentences_.empty()) return;
  const ptrdiff_t named = std::min(std::ssize(sentences_), most_named);
  const ptrdiff_t others = std::ssize(sentences_) - named;
  refuse("{}{}", fmt::join(sentences_.begin(), sentences_.begin() + named, " | "),
         others > 0 ? fmt::format(" | and {} more", others) : "");
}

}  // namespace xlaunch
