#pragma once

#include <string_view>

#include "runtime/data/examples/examples.h"
#include "runtime/job/settings/inputs.h"
#include "runtime/job/settings/job_spec.h"

// What tokenizing left of the data named `name`.
namespace xlaunch {

Cut cut_of(const Examples& examples);

void require_targets(const Examples& examples, std::string_view name, const JobSpec& job);

// Tells of skipped and cut rows. Refuses to lose more than a tenth of what is to be learnt to a
// max_length that the user did not choose.
void account_for_losses(const Examples& examples, std::string_view name, const JobSpec& job);

}  // namespace xlaunch
