#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "env/net/loop.h"
#include "launcher/options/options.h"

namespace xlaunch {

// A kept-alive HTTP/1.1 connection for one POST at a time, whose answer may be an endless stream.
// Handlers are called from the loop, and may destroy the connection.
class HttpConnection {
 public:
  struct Handlers {
    // More of the answer's body. `is_last` with its end, after which the next request may go.
    std::function<void(int status, std::string_view piece, bool is_last)> on_body;
    // The connection is of no more use, and this handler must destroy it.
    std::function<void(const std::string& problem)> on_failure;
  };

  HttpConnection(Loop& loop, const Endpoint& endpoint, Handlers handlers);
  ~HttpConnection();

  void post(std::string_view target, std::string_view json);

  // Empty until connected.
  const std::string& local_address() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string to_base64(std::string_view bytes);
std::string from_base64(std::string_view text);

}  // namespace xlaunch
