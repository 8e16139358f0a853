#include "launcher/process/tree.h"

#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cctype>
#include <chrono>
#include <csignal>
#include <map>
#include <optional>
#include <sstream>
#include <thread>

#include "env/devices.h"
#include "env/file.h"

namespace xlaunch {
namespace {

using namespace std::chrono_literals;

constexpr auto kill_patience = 10s;
constexpr size_t deepest_wrapper = 8;

struct Status {
  char state = 0;
  pid_t parent = 0;
  pid_t group = 0;
  int threads = 0;
};

std::optional<Status> read_status(pid_t pid) {
  const auto text = read_kernel_file(fmt::format("/proc/{}/stat", pid));
  if (!text) return std::nullopt;
  // The command's name stands in brackets, and may hold any character.
  std::istringstream fields(text->substr(text->rfind(')') + 1));
  Status status;
  fields >> status.state >> status.parent >> status.group;
  std::string skipped;
  for (int field = 6; field < 20; ++field) fields >> skipped;
  fields >> status.threads;
  return fields ? std::optional(status) : std::nullopt;
}

}  // namespace

std::vector<Descendant> find_descendants() {
  std::multimap<pid_t, Descendant> by_parent;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator("/proc", unreadable)) {
    const std::string name = entry.path().filename();
    if (std::isdigit(static_cast<unsigned char>(name.front())) == 0) continue;
    const pid_t pid = std::stoi(name);
    if (const auto status = read_status(pid))
      by_parent.emplace(status->parent, Descendant{pid, status->group});
  }
  std::vector<Descendant> found = {{::getpid()}};
  for (size_t index = 0; index < found.size(); ++index) {
    while (auto child = by_parent.extract(found[index].pid)) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

void kill_descendants() {
  const auto deadline = std::chrono::steady_clock::now() + kill_patience;
  while (std::chrono::steady_clock::now() < deadline) {
    const pid_t reaped = ::waitpid(-1, nullptr, WNOHANG);
    if (reaped < 0) return;
    if (reaped > 0) continue;
    for (const Descendant& descendant : find_descendants()) ::kill(descendant.pid, SIGKILL);
    std::this_thread::sleep_for(2ms);
  }
}

std::vector<pid_t> through_wrappers(pid_t pid) {
  std::vector<pid_t> chain = {pid};
  while (chain.size() < deepest_wrapper &&
         read_status(chain.back()).value_or(Status{}).threads == 1) {
    std::istringstream children(
        read_kernel_file(fmt::format("/proc/{0}/task/{0}/children", chain.back())).value_or(""));
    pid_t child = 0;
    pid_t second = 0;
    if (!(children >> child) || children >> second) break;
    chain.push_back(child);
  }
  return chain;
}

bool is_stopped(pid_t pid) {
  return read_status(pid).value_or(Status{}).state == 'T';
}

bool handles_signal(pid_t pid, int signal) {
  const auto status = read_kernel_file(fmt::format("/proc/{}/status", pid));
  if (!status) return true;
  for (const std::string_view label : {"SigCgt:", "SigBlk:", "SigIgn:"}) {
    const size_t found = status->find(label);
    if (found == std::string::npos) return true;
    const uint64_t mask = std::strtoull(status->c_str() + found + label.size(), nullptr, 16);
    if ((mask >> (signal - 1) & 1) != 0) return true;
  }
  // While a thread is in sigwait(), the kernel shows the awaited signals as unblocked.
  const std::string wait = read_kernel_file(fmt::format("/proc/{}/wchan", pid)).value_or("");
  return wait.find("sigtimedwait") != std::string::npos;
}

}  // namespace xlaunch
