#include "runtime/prepare/data/stream.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <nlohmann/json.hpp>
#include <numeric>

#include "env/base/visible.h"
#include "runtime/data/chat/reshaper.h"
#include "runtime/data/encoding/cached_examples.h"
#include "runtime/data/encoding/row_choice.h"
#include "runtime/data/encoding/stream_reader.h"
#include "runtime/data/examples/packing.h"
#include "runtime/prepare/data/losses.h"
#include "runtime/prepare/model_source.h"
#include "runtime/tensors/random.h"

namespace xlaunch {
namespace {

RandomKey stream_key(const JobSpec& job) {
  return RandomKey(job.batch.data_seed.value_or(job.seed)).fold("stream");
}

// The numbers below `count`. Checkpoints rely on this order.
std::vector<int64_t> stream_order(int64_t count, RandomKey key, const JobSpec& job) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (job.batch.shuffle) std::ranges::sort(order, {}, [&](int64_t i) { return key.bits(i); });
  return order;
}

// The rows of one source without end: its files again and again, each time in another order.
class Tributary {
 public:
  // Hub files go to `downloads` one at a time or, if that is empty, into the Hub's cache for good.
  Tributary(const Data& data, RowCursor::Place start, const EncodingBasis& basis,
            const JobSpec& job, fs::path downloads)
      : data_(data),
        job_(job),
        downloads_(std::move(downloads)),
        encoding_(basis, data.source.applied_to(job.data)),
        reshape_(data.source.rows.shape),
        cursor_([this](int64_t index) { return file_at(index); }, start) {}
  Tributary(const Tributary&) = delete;
  Tributary& operator=(const Tributary&) = delete;
  ~Tributary() = default;

  double weight() const { return data_.source.rows.weight; }
  RowCursor::Place place() const { return cursor_.place(); }

  void pour(int64_t rows, ExamplesWriter& writer) {
    const auto make_encoder = [&] { return encoding_.make_encoder(reshape_); };
    encode_rows(cursor_, {.count = rows}, make_encoder, job_.data.skip_bad_rows, writer);
  }

  void require_columns() const { reshape_.require_columns(data_.name); }

 private:
  fs::path file_at(int64_t index) {
    const int64_t count = std::ssize(data_.files) + std::ssize(data_.remote.names);
    // That many in a row include a whole pass.
    if (cursor_.empty_files() >= 2 * count) {
      refuse("{}: holds no usable row; name a file with data in it", data_.name);
    }
    if (index / count != pass_) {
      pass_ = index / count;
      order_ = stream_order(count, stream_key(job_).fold("files").fold(pass_), job_);
    }
    const int64_t file = order_[index % count];
    return data_.files.empty() ? download(data_.remote.names[file]) : data_.files[file];
  }

  fs::path download(const std::string& name) {
    const RemoteFiles& remote = data_.remote;
    hub::HubSettings settings = hub_settings(job_.model);
    if (!cached_) {
      cached_.emplace(hub::RepoKind::dataset, remote.repository, remote.commit, settings);
    }
    const bool is_kept = downloads_.empty() || cached_->is_cached(name);
    if (!is_kept && !passing_) {
      settings.cache = downloads_;
      passing_.emplace(hub::RepoKind::dataset, remote.repository, remote.commit, settings);
    }
    hub::Repository& repository = is_kept ? *cached_ : passing_.value();
    const fs::path file = repository.folder() / name;
    if (!last_download_.empty() && last_download_ != file) {
      fs::remove(fs::canonical(last_download_));
      fs::remove(last_download_);
    }
    last_download_ = is_kept ? fs::path() : file;
    if (!repository.fetch(name)) repository.refuse_missing(name);
    return file;
  }

  const Data& data_;
  const JobSpec& job_;
  fs::path downloads_;
  RowEncoding encoding_;
  Reshaper reshape_;
  std::optional<hub::Repository> cached_;
  std::optional<hub::Repository> passing_;
  fs::path last_download_;
  int64_t pass_ = -1;
  std::vector<int64_t> order_;
  RowCursor cursor_;
};

class Confluence {
 public:
  // `place` is empty, or what place() gave.
  Confluence(const std::vector<Data>& sources, const std::string& place, const EncodingBasis& basis,
             const JobSpec& job, const fs::path& downloads)
      : job_(job) {
    std::vector<int64_t> numbers(1 + 2 * sources.size());
    if (!place.empty()) numbers = Json::parse(place).get<std::vector<int64_t>>();
    block_ = numbers.at(0);
    for (size_t i = 0; i < sources.size(); ++i) {
      tributaries_.emplace_back(
          sources[i], RowCursor::Place{numbers.at(1 + 2 * i), numbers.at(2 + 2 * i)}, basis, job,
          downloads.empty() ? downloads : downloads / std::to_string(i));
    }
  }

  int64_t block() const { return block_; }

  // The number of the next block, and then each source's file and row.
  std::string place() const {
    Json numbers = Json::array({block_});
    for (const Tributary& each : tributaries_) {
      numbers.push_back(each.place().file);
      numbers.push_back(each.place().rows);
    }
    return numbers.dump();
  }

  // Each source gets its share of the rows so far, so that a small one is not rounded away.
  void write_block(ExamplesWriter& writer) {
    double total = 0;
    for (const Tributary& each : tributaries_) total += each.weight();
    for (Tributary& each : tributaries_) {
      const double rows = static_cast<double>(job_.data.stream_block_rows) * each.weight() / total;
      const auto after = [&](int64_t blocks) {
        return static_cast<int64_t>(std::ceil(rows * static_cast<double>(blocks)));
      };
      each.pour(after(block_ + 1) - after(block_), writer);
      if (block_ == 0) each.require_columns();
    }
    ++block_;
  }

 private:
  const JobSpec& job_;
  std::deque<Tributary> tributaries_;
  int64_t block_ = 0;
};

// Reading the files would take too long, so their names and sizes stand for them.
std::string identity_of_stream(const std::vector<Data>& sources, const JobSpec& job) {
  Digest digest;
  digest.add(job.data.stream_block_rows).add(job.batch.shuffle);
  digest.add(static_cast<int64_t>(stream_key(job).state()));
  for (const Data& data : sources) {
    add_choice(digest, data.source.rows);
    digest.add(fmt::format("{}", data.source.rows.weight)).add(data.remote.commit);
    for (const std::string& name : data.remote.names) digest.add(name);
    for (const fs::path& file : data.files) {
      digest.add(file.filename().string()).add(static_cast<int64_t>(fs::file_size(file)));
    }
  }
  return digest.checksum();
}

void rewrite_block(const fs::path& block,
                   const std::function<void(const Examples&, ExamplesWriter&)>& write) {
  const Examples before(block);
  fs::remove(block);
  ExamplesWriter writer(block);
  write(before, writer);
  writer.finish();
}

}  // namespace

void prepare_stream(Inputs& inputs, const std::vector<Data>& sources, const JobSpec& job) {
  inputs.stream_identity = identity_of_stream(sources, job);
  Digest key;
  key.add(ExamplesHeader::current_version).add(inputs.stream_identity);
  for (const Data& data : sources) {
    const RowChoice& rows = data.source.rows;
    if (rows.slice.from || rows.slice.to || rows.most || rows.total || job.data.max_train_rows) {
      refuse("{}: a stream has no slice or number of rows; leave that out, or turn {} off",
             data.name, job.settings.describe("streaming"));
    }
    if (sources.size() > 1 && !data.source.has_weight) {
      refuse(
          "{}: has no weight, and a stream cannot know how large it is beside the other sources; "
          "give "
          "each its share of the rows as a weight in `datasets` (for LLaMA-Factory, mix_strategy "
          "and interleave_probs)",
          data.name);
    }
    RowEncoding(inputs.encoding, data.source.applied_to(job.data)).add_to(key);
    for (const fs::path& file : data.files) {
      key.add(fs::absolute(file).string())
          .add(fs::last_write_time(file).time_since_epoch().count());
    }
  }
  inputs.train_examples = ensure_examples(key, [&](ExamplesWriter& writer) {
    Confluence(sources, "", inputs.encoding, job, {}).write_block(writer);
  });
  const std::string name = "the first rows of " + inputs.data_name;
  drop_long_rows(inputs.train_examples, name, job);
  account_for_losses(Examples(inputs.train_examples), name, job);
}

void serve_stream(const JobSpec& job, const Inputs& inputs, const fs::path& folder,
                  const std::string& place) {
  JobData data = find_local_data(job);
  add_hub_data(data, job);
  if (identity_of_stream(data.train, job) != inputs.stream_identity) {
    refuse("{}: has changed since the job began; restore it, or name a Hub data set's revision",
           inputs.data_name);
  }
  Confluence sources(data.train, place, inputs.encoding, job, folder);
  const fs::path block = folder / stream_block_file;
  for (int answer = 0; answer != EOF; answer = std::getchar()) {
    const std::string start = sources.place();
    const RandomKey key = stream_key(job).fold(sources.block());
    ExamplesWriter writer(block);
    sources.write_block(writer);
    writer.finish();
    if (job.data.excess_length == ExcessLength::drop) rewrite_block(block, copy_uncut_rows);
    if (job.data.packing) {
      rewrite_block(block, [&](const Examples& examples, ExamplesWriter& packed) {
        pack_examples(examples, job.data.max_length, packed, job.data.packs_in_order);
      });
    }
    rewrite_block(block, [&](const Examples& examples, ExamplesWriter& shuffled) {
      for (const int64_t i : stream_order(examples.size(), key, job)) {
        shuffled.add(examples.input_ids(i), examples.labels(i), {});
      }
    });
    print_verbatim(start + "\n");
  }
}

}  // namespace xlaunch
