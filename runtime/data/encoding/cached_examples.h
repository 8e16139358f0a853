#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "runtime/data/encoding/row_encoding.h"
#include "runtime/job/settings/data_sources.h"

namespace xlaunch {

// The cache's file of examples under this key, which `fill` writes if need be.
std::filesystem::path ensure_examples(const Digest& key,
                                      const std::function<void(ExamplesWriter&)>& fill);

// The cache's file of examples for these data files, which is made if need be. It has no row twice,
// whatever the weight of `choice`.
std::filesystem::path cached_examples(const std::vector<std::filesystem::path>& files,
                                      RowEncoding& encoding, const RowChoice& choice = {});

// The cached file of those of these examples whose rows were not cut.
std::filesystem::path uncut_examples(const std::filesystem::path& examples);

// The cached file of the examples of the first rows.
std::filesystem::path first_examples(const std::filesystem::path& examples, int64_t rows);

// Examples, and how often on average each of their rows is to be in a mixture.
struct Ingredient {
  std::filesystem::path examples;
  double repeats = 1;
};

// The cached file of all these, one after another.
std::filesystem::path mixed_examples(const std::vector<Ingredient>& ingredients);

// The cached file of those of these examples that have a target.
std::filesystem::path examples_with_targets(const std::filesystem::path& examples);

// The cached file of these examples, packed into rows of at most max_length tokens.
std::filesystem::path packed_examples(const std::filesystem::path& examples, const DataSpec& spec);

}  // namespace xlaunch
