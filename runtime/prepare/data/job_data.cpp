#include "runtime/prepare/data/job_data.h"

#include "env/base/file.h"
#include "runtime/data/encoding/cache.h"
#include "runtime/formats/digest.h"

namespace xlaunch {
namespace {

constexpr std::string_view train_rows =
#include "quickstart/train.inc"
    ;
constexpr std::string_view held_out_rows =
#include "quickstart/held_out.inc"
    ;

fs::path cached_rows(std::string_view rows) {
  return CacheEntry{cache_folder() / "quickstart" / (Digest().add(rows).hex() + ".jsonl"),
                    [&](const fs::path& draft) { write_file_atomically(draft, rows); },
                    [](const fs::path& found) { File::open(found); }}
      .ensure();
}

}  // namespace

void use_quick_start_data(DataSpec& data) {
  data.path = cached_rows(train_rows);
  if (!data.names_held_out()) {
    data.eval_path = cached_rows(held_out_rows);
  }
}

}  // namespace xlaunch
