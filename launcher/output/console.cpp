#include "launcher/output/console.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ranges>

#include "env/base/file.h"
#include "env/base/visible.h"

namespace xlaunch {
namespace {

constexpr size_t most_tracebacks = 256;

bool is_same_file(int a, int b) {
  struct stat first{};
  struct stat second{};
  return ::fstat(a, &first) == 0 && ::fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

void Screen::show(const Line& line) {
  const bool owns_cursor = open_ && open_source_ == line.source;
  // The newline after a bar that something else has already closed.
  if (!owns_cursor && line.redrawn && line.text.empty()) return;

  if (owns_cursor && line.continued) {
    bytes_ += line.text.substr(open_length_);
  } else {
    if (open_ && !owns_cursor) {
      // A bar will be drawn again, so on a terminal it gives way instead of piling up.
      bytes_ += is_terminal_ && open_is_bar_ ? "\r\033[K" : "\n";
    } else if (line.redrawn || owns_cursor) {
      bytes_ += '\r';
    }
    if (!(line.redrawn && line.text.empty())) bytes_ += line.prefix;
    bytes_ += line.text;
  }
  if (line.ends) bytes_ += '\n';
  open_ = !line.ends;
  open_source_ = line.source;
  open_length_ = line.text.size();
  open_is_bar_ = line.redrawn;
}

void Screen::show_raw(std::string_view bytes) {
  if (bytes.empty()) return;
  bytes_ += bytes;
  open_ = bytes.back() != '\n';
  open_source_ = this;
  open_is_bar_ = bytes.find('\r', bytes.rfind('\n') + 1) != std::string_view::npos;
}

Console::Stream::Stream(int fd, std::string name)
    : screen(::isatty(fd) != 0),
      destination(std::make_shared<Destination>(
          Destination{std::move(name), Descriptor(::fcntl(fd, F_DUPFD_CLOEXEC, 0))})) {}

Console::Console() : errors_(STDERR_FILENO, "standard error") {
  if (!is_same_file(STDOUT_FILENO, STDERR_FILENO)) {
    output_.emplace(STDOUT_FILENO, "standard output");
  }
}

void Console::announce(std::string_view text) {
  // The coordinator joins the notices of one moment like this.
  constexpr std::string_view joint = "\nxlaunch: ";
  for (const auto part : std::views::split(text, joint)) {
    const std::string shown = visible(std::string_view(part.begin(), part.end()));
    errors_.screen.show({.source = this, .prefix = "xlaunch: ", .text = shown});
  }
  errors_.commit();
}

void Console::announce_errors() {
  for (Writer* writer : {&output().writer, &files_}) {
    if (const std::string error = writer->take_error(); !error.empty()) announce(error);
  }
}

bool Console::flush(Seconds patience) {
  const bool flushed = output().writer.flush(patience) && files_.flush(patience);
  announce_errors();
  return errors_.writer.flush(patience) && flushed;
}

uint64_t Console::written_bytes() {
  return output().writer.written_bytes() + errors_.writer.written_bytes() + files_.written_bytes();
}

int Console::first_to_print(std::string_view traceback, int rank) {
  if (tracebacks_.size() >= most_tracebacks) tracebacks_.clear();
  return tracebacks_.try_emplace(std::hash<std::string_view>()(traceback), rank).first->second;
}

}  // namespace xlaunch
