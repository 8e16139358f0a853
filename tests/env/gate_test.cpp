#include "env/net/gate.h"

#include <catch2/catch_test_macros.hpp>
#include <thread>

#include "env/net/address.h"

namespace xlaunch {
namespace {

constexpr Seconds answer_patience{30};

// Repeats each request, and hangs up when asked to.
struct Echo final : Gate::Guest {
  explicit Echo(Connection& connection) : connection(connection) {}

  bool serve(const Message& request) override {
    if (request[0] == "hang up") connection.hang_up();
    connection.send(encode(request));
    return true;
  }

  Connection& connection;
};

// Admits a caller that repeats the nonce, and keeps two strangers.
struct EchoServer {
  EchoServer() {
    port.listen(8);
    const auto admit = [](Connection& connection, const std::string& nonce, const Message& hello) {
      connection.send(encode({hello[1] == nonce ? "welcome" : "refused"}));
      return hello[1] == nonce ? std::make_unique<Echo>(connection) : nullptr;
    };
    gate.emplace(loop, std::move(port.socket), Gate::Rules{"echo", "1", 2, 2, 16 << 20},
                 Gate::Handlers{admit});
    thread = std::jthread([this] { loop.run(); });
  }
  ~EchoServer() { loop.stop(); }

  Port port = Port::bind("127.0.0.1", 0);
  Loop loop;
  std::optional<Gate> gate;
  std::jthread thread;
};

struct EchoCaller {
  explicit EchoCaller(const EchoServer& server)
      : connection({"localhost", server.port.number, answer_patience}), nonce(next().at(2)) {}

  // Empty once the server has closed the connection.
  Message next() {
    for (;;) {
      if (const auto message = decoder.next(16 << 20)) return *message;
      if (!connection.is_open()) return {};
      decoder.feed(connection.receive(answer_patience));
    }
  }
  Message ask(const Message& request) {
    connection.send(encode(request));
    return next();
  }

  BlockingConnection connection;
  Decoder decoder;
  std::string nonce;
};

}  // namespace

TEST_CASE("a gate serves only those whom its store admits") {
  const EchoServer server;
  const Message large = {"say", std::string(9'000'001, 'x')};
  CHECK(EchoCaller(server).ask({"say", "a"}).empty());
  CHECK(EchoCaller(server).ask({"hello", std::string(handshake_limit_bytes, 'x')}).empty());

  EchoCaller refused(server);
  CHECK(refused.ask({"hello", "wrong"}) == Message{"refused"});
  CHECK(refused.ask({"hello", refused.nonce}).empty());

  EchoCaller guest(server);
  CHECK(guest.ask({"hello", guest.nonce}) == Message{"welcome"});
  CHECK((guest.ask(large) == large));
  CHECK(guest.ask({"hang up"}).empty());
}

TEST_CASE("a crowd of strangers pushes out the oldest of them, and no guest") {
  const EchoServer server;
  EchoCaller guest(server);
  REQUIRE(guest.ask({"hello", guest.nonce}) == Message{"welcome"});
  EchoCaller first(server);
  EchoCaller second(server);
  const EchoCaller third(server);
  CHECK(first.ask({"hello", first.nonce}).empty());
  CHECK(second.ask({"hello", second.nonce}) == Message{"welcome"});
  CHECK(guest.ask({"say"}) == Message{"say"});
}

TEST_CASE("a port on which nobody listens refuses, and cannot be taken twice") {
  const Port port = Port::take("127.0.0.1", 0);
  CHECK(Port::take("127.0.0.1", port.number).error == std::errc::address_in_use);
  Loop loop;
  Connection::Loss loss;
  const Connection connection(loop, {"127.0.0.1", port.number},
                              {.on_loss = [&](const Connection::Loss& news) { loss = news; }});
  loop.run();
  CHECK(loss.refused);
  CHECK(loss.problem == "Connection refused");
}

}  // namespace xlaunch
