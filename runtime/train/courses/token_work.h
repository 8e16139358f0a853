#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/blocks/language_model.h"
#include "runtime/blocks/long_rows/team.h"
#include "runtime/data/examples/examples.h"
#include "runtime/learner/work.h"
#include "runtime/objectives/objective.h"

namespace xlaunch {

// Turns rows of examples into this rank's micro-batches. Every rank computes the same deal from
// the same rows, so no communication is needed to agree on it.
class TokenDealer {
 public:
  TokenDealer(const LanguageModel& model, const Objective& objective, Mesh& mesh,
              c10::Device device, bool shares_prefixes);

  // Each row's dropout comes from `dropout` and the row's number; without a key there is none.
  // The work refers to `examples` and to this object.
  Work deal(const TokenSource& examples, const std::vector<int64_t>& rows, int64_t token_cap,
            std::optional<RandomKey> dropout, const std::shared_ptr<Pool>& pool = {}) const;

 private:
  const LanguageModel& model_;
  const Objective& objective_;
  int64_t team_index_;
  int64_t teams_;
  Team team_;
  c10::Device device_;
  bool shares_prefixes_;
};

}  // namespace xlaunch
