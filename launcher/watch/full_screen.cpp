#include "launcher/watch/full_screen.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "env/base/error.h"

namespace xlaunch {

namespace {

// The second screen, without a cursor, and without wrapping a character that is wider than thought.
constexpr std::string_view entering = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view leaving = "\x1b[?7h\x1b[?25h\x1b[?1049l";

// A terminal that has gone away sends SIGHUP, so a failure here needs no answer.
void send(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace

FullScreen::FullScreen() {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    sigaddset(&watched, signal);
  }
  signals_ = Descriptor(::signalfd(-1, &watched, SFD_CLOEXEC));
  if (!signals_) fail_with_errno("cannot watch for signals");
  ::sigprocmask(SIG_BLOCK, &watched, &usual_mask_);
  enter();
}

FullScreen::~FullScreen() {
  leave();
  ::sigprocmask(SIG_SETMASK, &usual_mask_, nullptr);
}

void FullScreen::enter() {
  if (termios keyboard{}; ::tcgetattr(STDIN_FILENO, &keyboard) == 0) {
    usual_keyboard_ = keyboard;
    keyboard.c_lflag &= ~(ICANON | ECHO);
    keyboard.c_cc[VMIN] = 1;
    ::tcsetattr(STDIN_FILENO, TCSANOW, &keyboard);
  }
  send(entering);
}

void FullScreen::leave() {
  send(leaving);
  if (usual_keyboard_) ::tcsetattr(STDIN_FILENO, TCSANOW, &*usual_keyboard_);
  usual_keyboard_.reset();
}

// Erasing comes first: after a full line, it would take the last character too.
void FullScreen::show(const std::vector<std::string>& lines) const {
  std::string frame = fmt::format("\x1b[{}H\x1b[J\x1b[H", lines.size() + 1);
  for (size_t i = 0; i < lines.size(); ++i) frame += (i == 0 ? "\x1b[K" : "\n\x1b[K") + lines[i];
  send(frame);
}

std::optional<int> FullScreen::wait(std::chrono::milliseconds time) {
  std::array<pollfd, 2> sources{
      {{signals_.get(), POLLIN}, {usual_keyboard_ ? STDIN_FILENO : -1, POLLIN}}};
  if (::poll(sources.data(), sources.size(), static_cast<int>(time.count())) <= 0) {
    return std::nullopt;
  }
  if (signalfd_siginfo info{};
      sources[0].revents != 0 && ::read(signals_.get(), &info, sizeof info) > 0) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGTSTP) {
      leave();
      ::raise(SIGSTOP);
      enter();
    } else if (signal != SIGWINCH) {
      return signal == SIGINT ? 0 : 128 + signal;
    }
    return std::nullopt;
  }
  std::string keys(64, '\0');
  const bool has_keys = ::read(STDIN_FILENO, keys.data(), keys.size()) > 0;
  return has_keys && keys.find_first_of("qQ") == std::string::npos ? std::nullopt
                                                                   : std::optional(0);
}

}  // namespace xlaunch
