#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "env/base/file.h"
#include "env/net/loop.h"

namespace xlaunch {

// A folder on shared storage, through which processes with no other link tell each other things.
class NoticeBoard {
 public:
  // The first post makes the folder.
  explicit NoticeBoard(fs::path folder);

  const fs::path& folder() const { return folder_; }
  const std::string& own_name() const { return own_name_; }

  // A process has one post of each kind.
  void post(std::string_view kind, std::string_view text);
  // Does nothing if that fails.
  void try_post(std::string_view kind, std::string_view text);
  // By their writers' names.
  std::map<std::string, std::string> read(std::string_view kind) const;

  // Throws if a "failure" is posted, or the folder goes, or nothing in it grows for a minute.
  void await(const std::function<bool()>& condition) const;
  static void pause();

  // Removes this process's posts, and the folder if it is then empty.
  void withdraw() const;
  void remove() const;

 private:
  uintmax_t total_bytes() const;

  fs::path folder_;
  std::string own_name_;
  bool has_posted_ = false;
};

}  // namespace xlaunch
