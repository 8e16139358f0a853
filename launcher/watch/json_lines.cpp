#include "launcher/watch/json_lines.h"

#include <unistd.h>

#include "env/base/error.h"
#include "env/base/file.h"
#include "env/base/text.h"

namespace xlaunch {

namespace {

constexpr size_t block_bytes = 1 << 20;
constexpr size_t longest_line_bytes = size_t{32} << 20;
constexpr size_t tail_bytes = 256;

// Not mapped, because the file may shrink meanwhile.
std::string read_some(const File& file, int64_t offset, size_t most) {
  std::string bytes(most, '\0');
  const ssize_t count = ::pread(file.fd(), bytes.data(), most, offset);
  if (count < 0) fail_with_errno(fmt::format("cannot read {}", file.path().string()));
  bytes.resize(count);
  return bytes;
}

}  // namespace

void JsonLines::read(const std::function<void()>& forget,
                     const std::function<bool(std::string_view)>& take) {
  std::optional<File> file;
  if (fs::is_regular_file(path_)) file = File::open(path_);
  const std::string& tail = progress_.tail;
  if (!file || read_some(*file, progress_.offset - std::ssize(tail), tail.size()) != tail) {
    progress_ = {};
    forget();
  }
  if (!file) return;

  std::string unread;
  for (;;) {
    const std::string block = read_some(*file, progress_.offset + std::ssize(unread), block_bytes);
    if (block.empty()) break;
    unread += block;
    size_t done = 0;
    for (size_t end = 0; (end = unread.find_first_of("\r\n", done)) != std::string::npos;
         done = end + 1) {
      const bool follows_return = end > 0 ? unread[end - 1] == '\r' : tail.ends_with('\r');
      if (unread[end] == '\n' && follows_return) continue;
      const std::string_view line = trim(std::string_view(unread).substr(done, end - done));
      ++progress_.line_ends;
      // An editor may have saved the whole file again in another encoding.
      if (progress_.line_ends == 1) require_utf8(line, path_.native());
      if (!line.empty() && !take(line) && progress_.damaged_lines++ == 0) {
        progress_.first_damaged = progress_.line_ends;
      }
    }
    pass(std::string_view(unread).substr(0, done));
    unread.erase(0, done);
    if (unread.size() > longest_line_bytes) {
      refuse("{}:{}: is longer than {}, so xlaunch did not write it; remove that line",
             path_.string(), progress_.line_ends + 1, format_bytes(longest_line_bytes));
    }
  }
  if (!trim(unread).empty() && take(trim(unread))) pass(unread);
}

void JsonLines::pass(std::string_view bytes) {
  progress_.offset += std::ssize(bytes);
  std::string& tail = progress_.tail;
  tail += bytes.substr(bytes.size() - std::min(bytes.size(), tail_bytes));
  tail.erase(0, tail.size() - std::min(tail.size(), tail_bytes));
}

std::optional<std::string> JsonLines::damage() const {
  if (progress_.damaged_lines == 0) return std::nullopt;
  const int64_t more = progress_.damaged_lines - 1;
  return fmt::format("{}:{}: is not a line as xlaunch writes it, and is left out{}", path_.string(),
                     progress_.first_damaged, more > 0 ? fmt::format(" with {} more", more) : "");
}

}  // namespace xlaunch
