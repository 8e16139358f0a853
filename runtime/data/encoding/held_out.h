#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "runtime/data/examples/examples.h"

namespace xlaunch {

struct HeldOut {
  std::filesystem::path train;
  std::filesystem::path eval;
};

// Deals examples into two cached files, each in the original order and not empty. The examples of
// a row stay on one side, with the row's copies and, unless that ties most rows together, with the
// rows that share an example with it or begin with one. Empty if all examples are of one row and
// its copies.
//
// Where every example is a row of its own and none is a copy, those that are held out depend only
// on their number and the fraction. Stored runs rely on exactly that choice.
std::optional<HeldOut> hold_out(const std::filesystem::path& examples, double fraction);

// The held-out examples that, through their last answer, equal a training example or its beginning,
// or that begin with one.
int64_t count_overlap(const Examples& train, const Examples& held_out);

}  // namespace xlaunch
