#include "runtime/data/encoding/encode_files.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <thread>

#include "env/base/progress.h"
#include "env/machine/devices.h"

namespace xlaunch {
namespace {

constexpr size_t batch_bytes = 128 << 10;
constexpr size_t most_threads = 32;
constexpr int batches_ahead_per_thread = 4;
constexpr int64_t skipped_rows_shown = 5;

struct Batch {
  int64_t number = 0;
  std::vector<FiledRow> rows;
  double bytes_read = 0;
  std::vector<Example> examples;
  std::vector<std::string> skipped;  // the message for each
  std::exception_ptr error;
};

class BatchReader {
 public:
  BatchReader(RowCursor& cursor, const RowSpan& span) : cursor_(cursor), span_(span) {}

  std::optional<Batch> next() {
    const std::scoped_lock lock(mutex_);
    if (is_over_) return std::nullopt;
    Batch batch{.number = count_++};
    try {
      fill(batch);
    } catch (...) {
      batch.error = std::current_exception();
      is_over_ = true;
    }
    return batch;
  }

 private:
  void fill(Batch& batch) {
    for (size_t bytes = 0; bytes < batch_bytes && !is_over_; ++rows_) {
      std::optional<FiledRow> row = rows_ < span_.count ? cursor_.next() : std::nullopt;
      is_over_ = !row;
      if (!row || (!span_.picks.empty() && !span_.picks[rows_])) continue;
      // A file's buffers are kept for as long as a batch has rows of it.
      const bool is_new_file = !batch.rows.empty() && batch.rows.back().file != row->file;
      bytes += is_new_file ? batch_bytes : sizeof(FiledRow) + row->raw.text.size();
      batch.rows.push_back(std::move(*row));
    }
    batch.bytes_read = cursor_.bytes_read();
  }

  RowCursor& cursor_;
  const RowSpan& span_;
  std::mutex mutex_;
  int64_t rows_ = 0;
  int64_t count_ = 0;
  bool is_over_ = false;
};

// Puts batches back in order, and holds back threads that run too far ahead.
class BatchWriter {
 public:
  BatchWriter(ExamplesWriter& writer, double total_bytes, int64_t window)
      : writer_(writer), window_(window) {
    if (total_bytes > 0) bar_.emplace("tokenizing", total_bytes);
  }

  // False once the work has failed.
  bool add(Batch batch) {
    std::unique_lock lock(mutex_);
    moved_.wait(lock, [&] { return error_ || batch.number < written_ + window_; });
    waiting_.emplace(batch.number, std::move(batch));
    try {
      while (!error_ && waiting_.contains(written_)) write(waiting_.extract(written_++).mapped());
    } catch (...) {
      error_ = std::current_exception();
    }
    moved_.notify_all();
    return !error_;
  }

  // The number of rows, after all threads have ended.
  int64_t finish() const {
    if (error_) std::rethrow_exception(error_);
    return rows_;
  }

 private:
  void write(const Batch& batch) {
    if (batch.error) std::rethrow_exception(batch.error);
    for (const Example& one : batch.examples) {
      writer_.add(one.ids, one.labels, one.origin, one.note);
      rows_ += one.origin.continues_row == 0;
    }
    writer_.count_skipped(std::ssize(batch.skipped));
    for (const std::string& message : batch.skipped) {
      if (++skipped_ > skipped_rows_shown) break;
      if (bar_) bar_->clear();
      notice("skipping {}", message);
    }
    if (bar_) bar_->update(batch.bytes_read, fmt::format("{} rows", rows_));
  }

  ExamplesWriter& writer_;
  std::optional<ProgressBar> bar_;
  int64_t window_;
  std::mutex mutex_;
  std::condition_variable moved_;
  std::map<int64_t, Batch> waiting_;
  int64_t written_ = 0;
  int64_t rows_ = 0;
  int64_t skipped_ = 0;
  std::exception_ptr error_;
};

std::vector<Example> encode_row(const FiledRow& filed, const EncodeRow& encode) {
  const Value row = filed.file->rows->parse(filed.raw);
  try {
    return encode(row);
  } catch (const SetupRefusal&) {
    throw;
  } catch (const Refusal& cause) {
    refuse("{}:{}: {}", filed.file->path.string(), filed.raw.line, cause.what());
  }
}

void encode_batch(Batch& batch, const EncodeRow& encode, bool skips_bad_rows) {
  for (const FiledRow& row : std::exchange(batch.rows, {})) {
    try {
      std::ranges::move(encode_row(row, encode), std::back_inserter(batch.examples));
    } catch (const SetupRefusal&) {
      throw;
    } catch (const Refusal& cause) {
      if (!skips_bad_rows) throw;
      batch.skipped.emplace_back(cause.what());
    }
  }
}

}  // namespace

int64_t encode_rows(RowCursor& cursor, const RowSpan& span,
                    const std::function<EncodeRow()>& make_encoder, bool skips_bad_rows,
                    ExamplesWriter& writer) {
  const auto threads = static_cast<int64_t>(
      std::min({allowed_cpus().size(), most_threads, 1 + span.bytes / batch_bytes}));

  BatchReader source(cursor, span);
  BatchWriter sink(writer, static_cast<double>(span.bytes), threads * batches_ahead_per_thread);
  const auto work = [&] {
    EncodeRow encode;
    while (auto batch = source.next()) {
      try {
        if (!encode) encode = make_encoder();
        encode_batch(*batch, encode, skips_bad_rows);
      } catch (...) {
        batch->error = std::current_exception();
      }
      if (!sink.add(std::move(*batch))) return;
    }
  };
  {
    std::vector<std::jthread> helpers;
    for (int64_t i = 1; i < threads; ++i) helpers.emplace_back(work);
    work();
  }
  return sink.finish();
}

}  // namespace xlaunch
