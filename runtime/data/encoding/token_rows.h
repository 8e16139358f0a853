#pragma once

#include <cstdint>

#include "runtime/data/examples/examples.h"
#include "runtime/job/settings/data_spec.h"
#include "runtime/text/value.h"

namespace xlaunch {

// The example in a row that holds `input_ids`. Positions that its attention_mask marks as padding
// are left out, and its labels, completion_mask and assistant_masks say what is learnt.
Example read_token_row(const Value& row, int64_t vocab_size, const DataSpec& spec);

}  // namespace xlaunch
