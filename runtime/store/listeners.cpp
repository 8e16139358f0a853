#include "runtime/store/listeners.h"

#include <linux/filter.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <map>
#include <mutex>
#include <string>

#include "env/base/file.h"

namespace xlaunch {
namespace {

// By inode, because a descriptor's number may be used again.
std::map<ino_t, int> own_listeners() {
  std::map<ino_t, int> listeners;
  std::error_code no_proc;
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd", no_proc)) {
    const int fd = std::stoi(entry.path().filename());
    int listens = 0;
    socklen_t size = sizeof listens;
    struct stat status{};
    if (::getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0 &&
        ::fstat(fd, &status) == 0) {
      listeners[status.st_ino] = fd;
    }
  }
  return listeners;
}

}  // namespace

std::vector<int> listeners_opened_by(const std::function<size_t()>& open) {
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  for (;;) {
    const auto before = own_listeners();
    const size_t count = open();
    std::vector<int> opened;
    for (const auto& [inode, fd] : own_listeners()) {
      if (!before.contains(inode)) opened.push_back(fd);
    }
    if (opened.size() <= count) return opened;
  }
}

void shut_out_callers(int listener) {
  sock_filter keep_nothing{.code = BPF_RET | BPF_K, .k = 0};
  const sock_fprog program{.len = 1, .filter = &keep_nothing};
  // A sandbox's kernel may have no such filters. The port then stays as Gloo left it.
  ::setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

}  // namespace xlaunch
