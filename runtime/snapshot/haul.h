#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "env/base/file.h"
#include "runtime/comm/group.h"

namespace xlaunch {

// Collective. Gives texts[i] to rank i, and returns what each rank has given this one.
std::vector<std::string> deliver(Group& group, const std::vector<std::string>& texts);

struct FileStretch {
  const File* file = nullptr;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// By rank.
using Consignments = std::vector<std::vector<FileStretch>>;

// Collective. Moves the bytes of sent[i] to rank i, and those from rank i into arriving[i], through
// buffers of bounded size. A file that fails is thrown only at the end, so that no peer is left
// waiting; if one cannot be read, that is thrown on every rank.
void haul(Group& group, const Consignments& arriving, const Consignments& sent,
          const std::function<void()>& on_progress);

}  // namespace xlaunch
