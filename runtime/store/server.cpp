#include "runtime/store/server.h"

#include <sys/socket.h>

#include <charconv>
#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <thread>

#include "env/base/error.h"
#include "env/net/address.h"
#include "env/net/gate.h"
#include "env/process/spawn.h"
#include "env/worker/job_token.h"
#include "runtime/store/protocol.h"

namespace xlaunch {
namespace {

constexpr size_t spare_room = 256;
constexpr size_t most_notices = 8;

int64_t number_in(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

class RankSession;

struct Table {
  std::map<std::string, std::string> values;
  // The ranks whose `get` waits for a key.
  std::multimap<std::string, RankSession*> waiting;
};

// Answers one rank's requests, of which one at a time may be open.
class RankSession final : public Gate::Guest {
 public:
  RankSession(Loop& loop, Table& table, Connection& connection)
      : table_(table), connection_(connection), timer_(loop) {}
  ~RankSession() override { stop_waiting(); }

  bool serve(const Message& request) override {
    const auto is = [&](std::string_view verb, size_t arguments) {
      return request[0] == verb && request.size() == arguments + 1;
    };
    std::map<std::string, std::string>& values = table_.values;
    if (wait_) return false;
    if (is("count", 0)) {
      answer(std::to_string(values.size()));
    } else if (is("get", 2)) {
      get(request[1], std::chrono::milliseconds(number_in(request[2])));
    } else if (is("erase", 1)) {
      answer(values.erase(request[1]) > 0 ? std::optional<std::string>("") : std::nullopt);
    } else if (is("set", 2) || is("append", 2)) {
      set(request[1], is("set", 2) ? request[2] : value_or(request[1], "") + request[2]);
      answer("");
    } else if (is("add", 2)) {
      set(request[1], std::to_string(number_in(value_or(request[1], "")) + number_in(request[2])));
      answer(values.at(request[1]));
    } else if (is("swap", 3)) {
      if (value_or(request[1], "") == request[2]) set(request[1], request[3]);
      answer(value_or(request[1], request[2]));
    } else {
      return false;
    }
    return true;
  }

 private:
  std::string value_or(const std::string& key, const std::string& fallback) const {
    const auto found = table_.values.find(key);
    return found != table_.values.end() ? found->second : fallback;
  }

  void get(const std::string& key, std::chrono::milliseconds patience) {
    if (table_.values.contains(key)) return answer(table_.values.at(key));
    wait_ = table_.waiting.emplace(key, this);
    timer_.start(patience, [this] { answer(std::nullopt); });
  }

  void set(const std::string& key, const std::string& value) {
    table_.values[key] = value;
    while (table_.waiting.contains(key)) table_.waiting.find(key)->second->answer(value);
  }

  void answer(const std::optional<std::string>& value) {
    stop_waiting();
    connection_.send(encode(value ? Message{"yes", *value} : Message{"no"}));
  }

  void stop_waiting() {
    if (wait_) table_.waiting.erase(*wait_);
    wait_.reset();
    timer_.cancel();
  }

  Table& table_;
  Connection& connection_;
  std::optional<decltype(Table::waiting)::iterator> wait_;
  Timer timer_;
};

}  // namespace

Descriptor listen_for_store(const std::string& host, int port) {
  Port bound = Port::bind(host, port);
  bound.listen(SOMAXCONN);
  if (bound.error) {
    fail("cannot serve the workers' store at {}:{}: {}; choose another --master_port", host, port,
         bound.error.message());
  }
  return std::move(bound.socket);
}

class WorkerStoreServer::State {
 public:
  State(Descriptor listener, std::string key, int ranks)
      : key_(std::move(key)),
        gate_(loop_, std::move(listener),
              {.name = workers_greeting,
               .version = workers_protocol,
               .hello_fields = 3,
               .most_strangers = ranks + spare_room,
               .limit_bytes = value_limit_bytes},
              {.admit = std::bind_front(&State::admit, this)}) {
    allow_descriptors(4 * (ranks + spare_room));
    thread_ = std::thread([this] {
      // The worker's signals are for its other threads.
      sigset_t all;
      sigfillset(&all);
      ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
      loop_.run();
    });
  }

  ~State() {
    loop_.stop();
    thread_.join();
  }

 private:
  std::unique_ptr<Gate::Guest> admit(Connection& connection, const std::string& nonce,
                                     const Message& hello) {
    if (is_same_signature(hello[2], sign(key_, {"worker", nonce, hello[1]}))) {
      connection.send(encode({"welcome", sign(key_, {"store", nonce, hello[1]})}));
      return std::make_unique<RankSession>(loop_, table_, connection);
    }
    if (noticed_.size() < most_notices && noticed_.insert(connection.peer_address()).second) {
      notice("turned away a rank at {}: {}", connection.peer_address(), other_token_reason);
    }
    connection.send(encode({"refused"}));
    return nullptr;
  }

  std::string key_;
  Loop loop_;
  Table table_;
  Gate gate_;
  // The addresses whose refusal has been printed.
  std::set<std::string> noticed_;
  std::thread thread_;
};

WorkerStoreServer::WorkerStoreServer(Descriptor listener, std::string key, int ranks)
    : state_(std::make_unique<State>(std::move(listener), std::move(key), ranks)) {}

WorkerStoreServer::~WorkerStoreServer() = default;

}  // namespace xlaunch
