#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "env/base/message.h"
#include "env/net/connection.h"

namespace xlaunch {

// The listening side of a store. It greets each caller with a fresh nonce, and the caller is a
// stranger until the store has checked its `hello`. A stranger costs a few kilobytes, and when
// there are too many the oldest is dropped.
class Gate {
 public:
  // The store's side of a caller that it has admitted. It is destroyed when the caller leaves.
  class Guest {
   public:
    virtual ~Guest() = default;
    // False for a request that breaks the protocol. The caller is then dropped.
    virtual bool serve(const Message& request) = 0;
  };

  struct Rules {
    // The greeting is `name version NONCE`.
    std::string_view name;
    std::string_view version;
    // With the verb.
    size_t hello_fields = 0;
    size_t most_strangers = 0;
    // For a guest's requests.
    size_t limit_bytes = 0;
  };
  struct Handlers {
    // Sends the answer to `hello`. Null turns the caller away, and nothing more is read from it.
    std::function<std::unique_ptr<Guest>(Connection&, const std::string& nonce,
                                         const Message& hello)>
        admit;
    // Optional. Descriptors have run out, and there is no stranger to drop.
    Callback on_exhausted;
  };

  Gate(Loop& loop, Descriptor listener, Rules rules, Handlers handlers);

  // Drops the callers that have sent no message in more than so many calls of this function.
  void tick(int stranger_ticks, int guest_ticks);
  // Stops listening, and calls back once the last guest has left.
  void close(Callback done);

  size_t guests() const { return guests_.size(); }

 private:
  struct Caller {
    Connection connection;
    std::string nonce;
    Decoder decoder;
    std::unique_ptr<Guest> guest;
    bool is_turned_away = false;
    int silent_ticks = 0;
  };
  using Callers = std::list<Caller>;

  void greet(Connection connection);
  void make_room();
  void receive(Callers::iterator caller, std::string_view bytes);
  bool examine(Callers::iterator caller, const Message& hello);
  void drop(Callers::iterator caller);

  Rules rules_;
  Handlers handlers_;
  std::optional<Listener> listener_;
  // Oldest first.
  Callers strangers_;
  Callers guests_;
  Callback on_closed_;
};

}  // namespace xlaunch
