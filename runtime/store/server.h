#pragma once

#include <memory>
#include <string>

#include "env/base/file.h"

namespace xlaunch {

// A listening socket for the store: on `host` alone if that is a loopback address, else on all.
Descriptor listen_for_store(const std::string& host, int port);

// Serves the workers' store from a thread of its own, to those who hold `key`.
class WorkerStoreServer {
 public:
  WorkerStoreServer(Descriptor listener, std::string key, int ranks);
  ~WorkerStoreServer();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace xlaunch
