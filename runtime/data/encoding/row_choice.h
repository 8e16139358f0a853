#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/data/encoding/encode_files.h"
#include "runtime/job/settings/data_sources.h"

// Which rows of a source are used. Nothing here depends on the job's seed.
namespace xlaunch {

// How many rows there are up to the last that can be chosen, if that is known without a count.
std::optional<int64_t> rows_needed(const RowChoice& choice);

// The number of the first row to read, and the rows to take from there. It reads the files once if
// it must count their rows.
std::pair<int64_t, RowSpan> choose_rows(const std::vector<std::filesystem::path>& files,
                                        const RowChoice& choice);
// Adds all of the choice that the examples depend on.
void add_choice(Digest& key, const RowChoice& choice);

// Whether to take each of `among` things, so as to have `count`. Stored runs rely on this choice.
std::vector<bool> pick_at_random(int64_t count, int64_t among);

// The rows of data that the examples came from.
int64_t count_rows(const Examples& examples);
// `picks` has an entry for each of those.
void copy_rows(const Examples& examples, const std::vector<bool>& picks, ExamplesWriter& writer);
void copy_uncut_rows(const Examples& examples, ExamplesWriter& writer);

}  // namespace xlaunch
