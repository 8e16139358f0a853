#pragma once

#include <memory>
#include <string>

#include "env/base/file.h"

namespace xlaunch {

// Serves the workers' store from a thread of its own, to those who hold `key`. A stranger costs a
// kilobyte, and only so many are kept.
class WorkerStoreServer {
 public:
  WorkerStoreServer(Descriptor listener, std::string key, int ranks);
  ~WorkerStoreServer();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace xlaunch
