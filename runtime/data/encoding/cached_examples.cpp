#include "runtime/data/encoding/cached_examples.h"

#include <algorithm>
#include <cmath>

#include "runtime/data/chat/reshaper.h"
#include "runtime/data/encoding/cache.h"
#include "runtime/data/encoding/row_choice.h"
#include "runtime/data/examples/packing.h"
#include "runtime/data/files/file_names.h"

namespace xlaunch {
namespace {

std::vector<fs::file_time_type> times_of_change(const std::vector<fs::path>& files) {
  std::vector<fs::file_time_type> times;
  times.reserve(files.size());
  for (const fs::path& file : files) times.push_back(fs::last_write_time(file));
  return times;
}

}  // namespace

fs::path ensure_examples(const Digest& key, const std::function<void(ExamplesWriter&)>& fill) {
  const auto make = [&](const fs::path& draft) {
    ExamplesWriter writer(draft);
    fill(writer);
    writer.finish();
  };
  const auto check = [](const fs::path& found) { const Examples readable(found); };
  return CacheEntry{cache_folder() / "examples" / key.hex(), make, check}.ensure();
}

fs::path cached_examples(const std::vector<fs::path>& files, RowEncoding& encoding,
                         const RowChoice& choice) {
  const auto times = times_of_change(files);
  Digest key;
  key.add(ExamplesHeader::current_version);
  encoding.add_to(key);
  add_choice(key, choice);
  for (const fs::path& file : files) {
    key.add(static_cast<int64_t>(kind_of(file).format)).add_file(file);
  }

  return ensure_examples(key, [&](ExamplesWriter& writer) {
    const std::string name = files.front();
    const auto [first, span] = choose_rows(files, choice);
    RowCursor cursor(files);
    cursor.skip(first);
    const Reshaper reshape(choice.shape);
    const int64_t rows = encode_rows(
        cursor, span, [&] { return encoding.make_encoder(reshape); }, encoding.spec().skip_bad_rows,
        writer);
    if (rows == 0) {
      refuse("{}: holds no usable row{}", name,
             choice.slice.from || choice.slice.to ? " in its slice; widen that"
                                                  : "; name a file with data in it");
    }
    reshape.require_columns(name);
    const size_t same = std::ranges::mismatch(times, times_of_change(files)).in1 - times.begin();
    if (same < files.size()) {
      refuse("{}: changed while it was read; wait until it is written", files[same].string());
    }
  });
}

fs::path examples_with_targets(const fs::path& examples) {
  Digest key;
  key.add(examples.filename().string()).add("with targets");
  return ensure_examples(key, [&](ExamplesWriter& writer) {
    const Examples all(examples);
    for (int64_t row = 0; row < all.size(); ++row) {
      if (std::ranges::none_of(all.labels(row).subspan(1), is_target)) continue;
      writer.add(all.input_ids(row), all.labels(row), all.origin(row), all.note(row));
    }
  });
}

fs::path uncut_examples(const fs::path& examples) {
  Digest key;
  key.add(examples.filename().string()).add("uncut");
  return ensure_examples(
      key, [&](ExamplesWriter& writer) { copy_uncut_rows(Examples(examples), writer); });
}

fs::path first_examples(const fs::path& examples, int64_t rows) {
  Digest key;
  key.add(examples.filename().string()).add("first").add(rows);
  return ensure_examples(key, [&](ExamplesWriter& writer) {
    const Examples all(examples);
    std::vector<bool> picks(count_rows(all));
    std::fill_n(picks.begin(), std::min(rows, std::ssize(picks)), true);
    copy_rows(all, picks, writer);
  });
}

fs::path mixed_examples(const std::vector<Ingredient>& ingredients) {
  if (ingredients.size() == 1 && ingredients.front().repeats == 1) {
    return ingredients.front().examples;
  }
  Digest key;
  key.add("mixed");
  for (const auto& [examples, repeats] : ingredients) {
    key.add(examples.filename().string()).add(fmt::format("{}", repeats));
  }
  return ensure_examples(key, [&](ExamplesWriter& writer) {
    for (const auto& [path, repeats] : ingredients) {
      const Examples all(path);
      const int64_t rows = count_rows(all);
      for (int64_t left = std::llround(repeats * static_cast<double>(rows)); left > 0;
           left -= rows) {
        copy_rows(all, pick_at_random(std::min(left, rows), rows), writer);
      }
    }
  });
}

fs::path packed_examples(const fs::path& examples, const DataSpec& spec) {
  Digest key;
  key.add(examples.filename().string()).add("packed").add(packing_version).add(spec.max_length);
  key.add(spec.packs_in_order);
  return ensure_examples(key, [&](ExamplesWriter& writer) {
    pack_examples(Examples(examples), spec.max_length, writer, spec.packs_in_order);
  });
}

}  // namespace xlaunch
