#include "env/base/error.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <string>
#include <system_error>

#include "env/base/visible.h"

namespace xlaunch {

void fail_with_errno(std::string_view action) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), std::string(action));
}

void print_notice(std::string_view message) {
  const std::string line = fmt::format("xlaunch: {}\n", visible(message));
  std::fwrite(line.data(), 1, line.size(), stderr);
}

int run_main(const std::function<int()>& body) {
  // Past `ulimit -f` a write then fails like any other, and the error names its file.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return body();
  } catch (const Refusal& refusal) {
    print_notice(refusal.what());
    return refusal_status;
  } catch (const std::exception& error) {
    print_notice(error.what());
    return 1;
  }
}

}  // namespace xlaunch
