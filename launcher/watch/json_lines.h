#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace xlaunch {

// Follows a file of one JSON object a line, which its writer may extend, cut back or replace at any
// moment. A file that is missing is empty.
class JsonLines {
 public:
  explicit JsonLines(std::filesystem::path path) : path_(std::move(path)) {}

  // Gives each new line to `take`, which returns false for one that is damaged. If what was read
  // before no longer holds, it first calls `forget` and begins again. A last line without its end
  // is offered too, and is kept for the next call if it is not whole yet.
  void read(const std::function<void()>& forget, const std::function<bool(std::string_view)>& take);

  // A sentence about the damaged lines, if there are any.
  std::optional<std::string> damage() const;

 private:
  struct Progress {
    int64_t offset = 0;
    int64_t line_ends = 0;
    // The bytes before `offset`, by which to know the file again.
    std::string tail;
    int64_t damaged_lines = 0;
    int64_t first_damaged = 0;
  };

  void pass(std::string_view bytes);

  std::filesystem::path path_;
  Progress progress_;
};

}  // namespace xlaunch
