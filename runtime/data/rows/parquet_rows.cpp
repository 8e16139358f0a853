// A Parquet or Arrow file, through the program xlaunch-parquet. That keeps libparquet out of
// everything else's start-up, and its faults on a damaged file out of this process. The program
// reads paths, each ended by a zero byte. For each it prints the number of rows or -1, a line of
// JSON for each row, and an empty line. A line that begins with "!" is its refusal.

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <mutex>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/process/socket_pair.h"
#include "env/process/spawn.h"
#include "runtime/data/rows/row_file.h"
#include "runtime/data/rows/text_stream.h"
#include "runtime/text/json_value.h"

namespace xlaunch {
namespace {

constexpr size_t pipe_bytes = 64 << 10;

// The running program, which ends with this object.
class Decoder {
 public:
  Decoder() {
    auto [own_end, its_end] = socket_pair();
    socket_ = std::move(own_end);
    pid_ = spawn({.argv = {own_executable().replace_filename("xlaunch-parquet"), "-"},
                  .environment = current_environment(),
                  .input = its_end.get(),
                  .output = its_end.get(),
                  .signals = Signals::inherited});
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder() {
    if (::waitpid(pid_, nullptr, WNOHANG) != 0) return;
    ::kill(pid_, SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }

  // If the program has died, the next read says so.
  void ask_for(const std::string& file) const {
    while (::send(socket_.get(), file.c_str(), file.size() + 1, MSG_NOSIGNAL) < 0) {
      if (errno != EINTR) return;
    }
  }

  // Empty at the end of its output.
  std::string_view read() {
    ssize_t bytes = 0;
    while ((bytes = ::read(socket_.get(), block_.data(), block_.size())) < 0) {
      if (errno == ECONNRESET) return {};
      if (errno != EINTR) fail_with_errno("cannot read from xlaunch-parquet");
    }
    return {block_.data(), static_cast<size_t>(bytes)};
  }

 private:
  pid_t pid_ = 0;
  Descriptor socket_;
  std::array<char, pipe_bytes> block_{};
};

// The program takes far longer to start than to read a small file, so one that has finished a file
// is kept for the next.
class IdleDecoder {
 public:
  std::unique_ptr<Decoder> take() {
    const std::scoped_lock lock(mutex_);
    return decoder_ ? std::move(decoder_) : std::make_unique<Decoder>();
  }
  void keep(std::unique_ptr<Decoder> decoder) {
    const std::scoped_lock lock(mutex_);
    decoder_ = std::move(decoder);
  }

 private:
  std::mutex mutex_;
  std::unique_ptr<Decoder> decoder_;
} idle_decoder;

class ParquetRows final : public RowFile {
 public:
  explicit ParquetRows(const fs::path& path) : name_(path.string()), decoder_(idle_decoder.take()) {
    decoder_->ask_for(name_);
    const std::string count = read_line();
    std::from_chars(count.data(), count.data() + count.size(), rows_);
  }

  std::optional<RawRow> next() override {
    if (!decoder_) return std::nullopt;
    ++rows_read_;
    std::string line = read_line();
    if (!line.empty()) return RawRow{std::move(line), rows_read_};
    if (--rows_read_ != rows_ && rows_ >= 0) {
      refuse("{}: has {} rows and says that it has {}; download or copy the file again", name_,
             rows_read_, rows_);
    }
    idle_decoder.keep(std::move(decoder_));
    return std::nullopt;
  }

  double fraction_read() const override {
    return rows_ > 0 ? static_cast<double>(rows_read_) / static_cast<double>(rows_) : 0;
  }

  Value parse(const RawRow& row) const override {
    return parse_json_value(row.text, name_, row.line);
  }

 private:
  std::string read_line() {
    std::string line;
    for (size_t end = std::string::npos; end == std::string::npos;) {
      if (unread_.empty()) unread_ = decoder_->read();
      if (unread_.empty()) {
        refuse("{}: libparquet stopped at row {} of {}; download or copy the file again", name_,
               rows_read_, rows_);
      }
      end = unread_.find('\n');
      line += unread_.substr(0, end);
      unread_.remove_prefix(end == std::string::npos ? unread_.size() : end + 1);
      require_row_within_limit(line.size(), name_, rows_read_);
    }
    if (line.starts_with('!')) refuse("{}: {}", name_, line.substr(1));
    return line;
  }

  const std::string name_;
  std::unique_ptr<Decoder> decoder_;  // null once the file is read
  std::string_view unread_;
  int64_t rows_ = 0;
  int64_t rows_read_ = 0;
};

}  // namespace

std::unique_ptr<RowFile> open_parquet_rows(const fs::path& path) {
  const File file = File::open(path);
  std::string start(std::min<int64_t>(file.size(), 64), '\0');
  file.read_at(0, start.data(), start.size());
  if (is_compressed(start)) {
    refuse("{}: is compressed as a whole, which Parquet and Arrow cannot be; unpack it first",
           path.string());
  }
  const bool is_arrow = start.starts_with("ARROW1") || start.starts_with("\xFF\xFF\xFF\xFF");
  if (!start.starts_with("PAR1") && !is_arrow) refuse_other_format(start, path);
  return std::make_unique<ParquetRows>(path);
}

}  // namespace xlaunch
