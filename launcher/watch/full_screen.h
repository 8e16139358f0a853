#pragma once

#include <termios.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "env/base/file.h"

namespace xlaunch {

// The terminal's second screen, on standard output. The terminal is put back as it was at the end,
// on a signal to end, and for as long as the process is suspended.
class FullScreen {
 public:
  FullScreen();
  FullScreen(const FullScreen&) = delete;
  FullScreen& operator=(const FullScreen&) = delete;
  ~FullScreen();

  void show(const std::vector<std::string>& lines) const;
  // Returns early if the screen must be drawn again. If the user has left, with q or a signal, it
  // returns the status to exit with.
  std::optional<int> wait(std::chrono::milliseconds time);

 private:
  void enter();
  void leave();

  sigset_t usual_mask_{};
  Descriptor signals_;
  // Set while keys are read one by one.
  std::optional<termios> usual_keyboard_;
};

}  // namespace xlaunch
