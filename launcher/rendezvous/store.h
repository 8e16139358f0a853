#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "env/net/loop.h"
#include "launcher/options/options.h"
#include "launcher/rendezvous/store_server.h"

namespace xlaunch {

// One session with a key-value store that orders all writes. What a session has written goes when
// the session ends or falls silent. Results are seen through watches only.
class Store {
 public:
  struct Loss {
    enum class Kind {
      absent,       // nothing listens at the endpoint
      unreachable,  // no answer, or the connection broke
      refused       // final: the token or the job's id is wrong
    };

    Kind kind = Kind::unreachable;
    std::string reason;
  };

  // Called from the loop, never from a Store's methods. A call must not destroy the store.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_connected() = 0;
    // `value` is empty for a key that has gone.
    virtual void on_change(std::string_view key, std::optional<std::string_view> value) = 0;
    // The keys that existed when the watch began have been delivered.
    virtual void on_synced(std::string_view prefix) = 0;
    // A node with another token has left, and gave this name. Anyone may have written it.
    virtual void on_stranger(std::string_view name) = 0;
    // The last call of a session.
    virtual void on_lost(const Loss& loss) = 0;
  };

  virtual ~Store() = default;

  // Delivers the keys under `prefix` in order, and from then on every change to them.
  virtual void watch(const std::string& prefix) = 0;
  virtual void put(const std::string& key, const std::string& value) = 0;
  // Puts unless the key exists.
  virtual void claim(const std::string& key, const std::string& value) = 0;
  // Puts a value that outlives the session, provided that the session still holds `claimed_key`.
  virtual void put_lasting(const std::string& key, const std::string& value,
                           const std::string& claimed_key) = 0;
  // Ends the session after the earlier writes. `done` may never come if the store is out of reach.
  virtual void close(Callback done) = 0;

  // The address from which this node reached the store; empty within the store's own process.
  virtual std::string local_address() const = 0;
};

// A session with the table in this process.
std::unique_ptr<Store> open_local_store(Loop& loop, KeyTable& table, Store::Listener& listener);

// A session with another launcher's StoreServer, which may show `name` in its log.
std::unique_ptr<Store> open_remote_store(Loop& loop, const RendezvousOptions& options,
                                         const std::string& name, Store::Listener& listener);

// A session with etcd 3.4 or later, through its JSON gateway. The session is a lease, and moves on
// to the next endpoint when one fails. Values are sealed with the job token, and those of another
// are not seen. A node that finds another token's job there leaves its `name` for that job to show.
std::unique_ptr<Store> open_etcd_store(Loop& loop, const RendezvousOptions& options,
                                       const std::string& name, Store::Listener& listener);

}  // namespace xlaunch
