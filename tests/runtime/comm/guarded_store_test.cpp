#include "runtime/comm/guarded_store.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <future>
#include <random>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "env/base/error.h"
#include "tests/support/torch_check.h"

namespace xlaunch {

namespace {

using namespace std::chrono_literals;

int port_of(const Descriptor& listener) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &length);
  return ntohs(address.sin_port);
}

struct Served {
  Served() {
    Descriptor listener = listen_for_store("127.0.0.1", 0);
    port = port_of(listener);
    server = std::make_shared<WorkerStoreServer>(std::move(listener), "key", 2);
  }

  c10::intrusive_ptr<c10d::Store> open(const std::string& key = "key") const {
    return c10::make_intrusive<GuardedStore>(
        WorkerStoreClient::Options{"127.0.0.1", port, key, 60s}, nullptr);
  }

  int port = 0;
  std::shared_ptr<WorkerStoreServer> server;
};

TEST_CASE("the guarded store answers as c10d's own does") {
  const Served served;
  const auto ours = served.open();
  Descriptor listener = listen_for_store("127.0.0.1", 0);
  const c10d::TCPStoreOptions options{.port = static_cast<uint16_t>(port_of(listener)),
                                      .isServer = true,
                                      .waitWorkers = false,
                                      .masterListenFd = listener.release()};
  c10d::TCPStore reference("127.0.0.1", options);
  c10d::Store& theirs = reference;

  std::mt19937 random(1);
  const std::vector<std::string> texts = {"", "1", "2"};
  for (int round = 0; round < 2000; ++round) {
    const std::string key = std::to_string(random() % 5);
    const std::string& first = texts[random() % 3];
    const std::string& second = texts[1 + random() % 2];
    switch (random() % 5) {
      case 0:
        for (c10d::Store* store : {ours.get(), &theirs}) store->set(key, second);
        break;
      case 1:
        for (c10d::Store* store : {ours.get(), &theirs}) store->append(key, {'7'});
        break;
      case 2: REQUIRE(ours->add(key, -3) == theirs.add(key, -3)); break;
      case 3: REQUIRE(ours->deleteKey(key) == theirs.deleteKey(key)); break;
      default:
        REQUIRE(ours->compareSet(key, first, second) == theirs.compareSet(key, first, second));
    }
    REQUIRE(ours->check({key}) == theirs.check({key}));
    if (theirs.check({key})) REQUIRE(ours->get(key) == theirs.get(key));
    REQUIRE(ours->getNumKeys() == theirs.getNumKeys());
  }
}

TEST_CASE("a wait in the guarded store ends with the key, the time, or the server") {
  Served served;
  const auto store = served.open();
  CHECK_THROWS_AS(store->wait({"never"}, 20ms), StoreLost);

  const std::string large(3'000'000, 'x');
  auto got = std::async(std::launch::async, [&] { return store->get_to_str("late"); });
  store->clone()->set("late", large);
  CHECK((got.get() == large));

  CHECK_THROWS_AS(served.open("another key")->get("late"), Refusal);

  got = std::async(std::launch::async, [&] { return store->get_to_str("never"); });
  served.server.reset();
  CHECK_THROWS_AS(got.get(), StoreLost);
}

}  // namespace

}  // namespace xlaunch
