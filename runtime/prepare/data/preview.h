#pragma once

#include <filesystem>

#include "runtime/data/examples/examples.h"
#include "runtime/job/settings/data_spec.h"

namespace xlaunch {

// The first examples as text with the learnt tokens marked, a histogram of lengths, and counts.
// Without a tokenizer in `model_folder` it shows ids.
void print_preview(const Examples& examples, RowForm form,
                   const std::filesystem::path& model_folder);

// A line for each example, with `input_ids` and `labels`. A prompt has its note as `columns`
// instead of labels. A pair has `seq_lengths` too, and a labelled answer its `label`.
void print_examples_as_json(const Examples& examples, RowForm form);

}  // namespace xlaunch
