#include <fmt/format.h>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/net/connection.h"
#include "launcher/options/rendezvous_options.h"
#include "launcher/rendezvous/store.h"

namespace xlaunch {
namespace {

using Kind = Store::Loss::Kind;

constexpr Seconds greeting_timeout{10};

// Speaks the protocol of key_table.h, to a table in this process or over a connection.
class MessageStore : public Store {
 public:
  explicit MessageStore(Listener& listener) : listener_(listener) {}

  void watch(const std::string& prefix) override { send({"watch", prefix}); }
  void put(const std::string& key, const std::string& value) override { send({"put", key, value}); }
  void claim(const std::string& key, const std::string& value) override {
    send({"claim", key, value});
  }
  void put_lasting(const std::string& key, const std::string& value,
                   const std::string& claimed_key) override {
    send({"put_lasting", key, value, claimed_key});
  }

 protected:
  virtual void send(const Message& message) = 0;

  void dispatch(const Message& message) {
    if (message.size() == 3 && message[0] == "set") listener_.on_change(message[1], message[2]);
    if (message.size() == 2 && message[0] == "gone") listener_.on_change(message[1], std::nullopt);
    if (message.size() == 2 && message[0] == "synced") listener_.on_synced(message[1]);
  }

  Listener& listener() const { return listener_; }
  Decoder& decoder() { return decoder_; }

 private:
  Listener& listener_;
  Decoder decoder_;
};

class LocalStore final : public MessageStore {
 public:
  LocalStore(Loop& loop, KeyTable& table, Listener& listener)
      : MessageStore(listener),
        table_(table),
        session_(table.open([this](const Bytes& bytes) { enqueue(*bytes); })),
        start_(loop),
        delivery_(loop) {
    start_.start(Seconds(0), [this] { this->listener().on_connected(); });
  }
  ~LocalStore() override { table_.close(session_); }

  void close(Callback done) override { done(); }
  std::string local_address() const override { return ""; }

 private:
  void send(const Message& message) override {
    if (!table_.handle(session_, message)) fail("the store rejected its own host's {}", message[0]);
  }

  void enqueue(std::string_view bytes) {
    decoder().feed(bytes);
    if (delivery_.pending()) return;
    delivery_.start(Seconds(0), [this] {
      while (const auto message = decoder().next(job_limit_bytes)) dispatch(*message);
    });
  }

  KeyTable& table_;
  KeyTable::SessionId session_;
  Timer start_;
  Timer delivery_;
};

class RemoteStore final : public MessageStore {
 public:
  RemoteStore(Loop& loop, const RendezvousOptions& options, std::string name, Listener& listener)
      : MessageStore(listener), options_(options), name_(std::move(name)), timer_(loop) {
    const Endpoint& endpoint = options.endpoints.front();
    connection_.emplace(loop, Connection::Target{endpoint.host, endpoint.port},
                        Connection::Handlers{[this] { await_greeting(); },
                                             [this](std::string_view bytes) { receive(bytes); },
                                             [this](const Connection::Loss& loss) {
                                               lose(loss.refused ? Kind::absent : Kind::unreachable,
                                                    loss.problem);
                                             }});
  }

  void close(Callback done) override {
    if (!welcomed_ || !connection_) return done();
    timer_.cancel();
    on_closed_ = std::move(done);
    connection_->finish();
  }

  std::string local_address() const override { return local_address_; }

 private:
  void await_greeting() {
    local_address_ = connection_->local_address();
    timer_.start(greeting_timeout, [this] { lose(Kind::unreachable, "no xlaunch answers there"); });
  }

  void receive(std::string_view bytes) {
    decoder().feed(bytes);
    silent_ticks_ = 0;
    while (connection_ && !on_closed_) {
      const auto message = decoder().next(welcomed_ ? job_limit_bytes : handshake_limit_bytes);
      if (decoder().is_broken()) return lose(Kind::unreachable, "no xlaunch answers there");
      if (!message) return;
      if (welcomed_) {
        dispatch(*message);
      } else if (server_nonce_.empty()) {
        answer(*message);
      } else {
        accept_welcome(*message);
      }
    }
  }

  void answer(const Message& greeting) {
    if (greeting.size() < 3 || greeting[0] != store_greeting || greeting[2].empty()) {
      return lose(Kind::unreachable, "no xlaunch answers there");
    }
    if (greeting[1] != store_protocol) {
      return lose(Kind::refused, "that node runs another version of xlaunch; install one on all");
    }
    server_nonce_ = greeting[2];
    send({"hello", nonce_,
          sign(options_.token.value(), {"node", server_nonce_, nonce_, options_.run_id}),
          options_.run_id, name_});
  }

  void accept_welcome(const Message& reply) {
    if (reply.size() == 2 && reply[0] == "refused") return lose(Kind::refused, reply[1]);
    if (reply.size() != 2 || reply[0] != "welcome" ||
        !is_same_signature(reply[1],
                           sign(options_.token.value(), {"store", server_nonce_, nonce_}))) {
      return lose(Kind::refused, "that node does not hold the job token");
    }
    welcomed_ = true;
    timer_.start(options_.keep_alive_interval, [this] { tick(); });
    listener().on_connected();
  }

  // Gives up a tick before the server does, so that workers are ending when they are counted lost.
  void tick() {
    if (++silent_ticks_ >= options_.keep_alive_max_attempt) {
      const Seconds limit = options_.keep_alive_interval * options_.keep_alive_max_attempt;
      return lose(Kind::unreachable, "no answer for " + format_duration(limit));
    }
    send({"ping"});
    timer_.start(options_.keep_alive_interval, [this] { tick(); });
  }

  void send(const Message& message) override {
    if (connection_) connection_->send(encode(message));
  }

  void lose(Kind kind, const std::string& reason) {
    connection_.reset();
    timer_.cancel();
    if (on_closed_) return on_closed_();
    listener().on_lost({kind, reason});
  }

  const RendezvousOptions& options_;
  std::string name_;
  std::optional<Connection> connection_;
  Timer timer_;
  std::string local_address_;
  std::string nonce_ = random_id();
  std::string server_nonce_;
  bool welcomed_ = false;
  int silent_ticks_ = 0;
  Callback on_closed_;
};

}  // namespace

std::unique_ptr<Store> open_local_store(Loop& loop, KeyTable& table, Store::Listener& listener) {
  return std::make_unique<LocalStore>(loop, table, listener);
}

std::unique_ptr<Store> open_remote_store(Loop& loop, const RendezvousOptions& options,
                                         const std::string& name, Store::Listener& listener) {
  return std::make_unique<RemoteStore>(loop, options, name, listener);
}

}  // namespace xlaunch
