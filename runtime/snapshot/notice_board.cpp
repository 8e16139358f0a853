#include "runtime/snapshot/notice_board.h"

#include <thread>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/worker/job_token.h"

namespace xlaunch {
namespace {

constexpr Seconds idle_limit{60};
constexpr size_t post_limit_bytes = size_t{256} << 20;

}  // namespace

NoticeBoard::NoticeBoard(fs::path folder)
    : folder_(std::move(folder)), own_name_(random_secret().substr(0, 16)) {}

void NoticeBoard::post(std::string_view kind, std::string_view text) {
  if (!std::exchange(has_posted_, true)) fs::create_directories(folder_);
  write_file_atomically(folder_ / fmt::format("{}.{}", own_name_, kind), text);
}

void NoticeBoard::try_post(std::string_view kind, std::string_view text) try {
  post(kind, text);
} catch (const std::runtime_error&) {
  return;
}

std::map<std::string, std::string> NoticeBoard::read(std::string_view kind) const {
  std::map<std::string, std::string> posts;
  std::error_code gone;
  for (const auto& entry : fs::directory_iterator(folder_, gone)) {
    const fs::path& path = entry.path();
    if (path.extension() != fmt::format(".{}", kind)) continue;
    try {
      posts.emplace(path.stem(), read_file(path, post_limit_bytes));
    } catch (const std::runtime_error&) {
      if (is_there(path)) throw;
    }
  }
  return posts;
}

uintmax_t NoticeBoard::total_bytes() const {
  uintmax_t bytes = 0;
  std::error_code gone;
  for (fs::recursive_directory_iterator entry(folder_, gone), end; !gone && entry != end;
       entry.increment(gone)) {
    if (std::error_code ignored; entry->is_regular_file(ignored)) {
      bytes += entry->file_size(ignored);
    }
  }
  return bytes;
}

void NoticeBoard::await(const std::function<bool()>& condition) const {
  uintmax_t seen_bytes = 0;
  for (auto changed = steady_now();; pause()) {
    const bool is_gone = !is_there(folder_);
    if (condition()) return;
    if (const auto failures = read("failure"); !failures.empty()) {
      fail("{}", failures.begin()->second);
    }
    if (is_gone) fail("another node gave it up");
    if (const uintmax_t bytes = total_bytes(); std::exchange(seen_bytes, bytes) != bytes) {
      changed = steady_now();
    } else if (steady_now() - changed > idle_limit) {
      fail("another node has written nothing for {}", format_duration(idle_limit));
    }
  }
}

void NoticeBoard::pause() {
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

void NoticeBoard::withdraw() const {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_, ignored)) {
    if (entry.path().stem() == own_name_) fs::remove(entry, ignored);
  }
  fs::remove(folder_, ignored);
}

void NoticeBoard::remove() const {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

}  // namespace xlaunch
