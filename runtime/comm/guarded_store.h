#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <vector>

#include "env/base/text.h"
#include "runtime/store/client.h"
#include "runtime/store/server.h"

namespace xlaunch {

// The workers' store as c10d's back ends want it. c10d's own TCPStore lets anyone in.
class GuardedStore final : public c10d::Store {
 public:
  using Value = std::vector<uint8_t>;

  // Rank 0 has the `server`, which lasts as long as any copy of its store.
  GuardedStore(WorkerStoreClient::Options options, std::shared_ptr<WorkerStoreServer> server)
      : Store(options.timeout), server_(std::move(server)), client_(std::move(options)) {}

  std::string local_address() { return client_.local_address(); }

  c10::intrusive_ptr<Store> clone() override {
    return c10::make_intrusive<GuardedStore>(client_.options(), server_);
  }

  void set(const std::string& key, const Value& value) override {
    client_.ask({"set", key, text_of(value)});
  }
  void append(const std::string& key, const Value& value) override {
    client_.ask({"append", key, text_of(value)});
  }
  Value compareSet(const std::string& key, const Value& expected, const Value& desired) override {
    return value_of(client_.ask({"swap", key, text_of(expected), text_of(desired)}).value());
  }
  int64_t add(const std::string& key, int64_t value) override {
    return std::stoll(client_.ask({"add", key, std::to_string(value)}).value());
  }
  bool deleteKey(const std::string& key) override {
    return client_.ask({"erase", key}).has_value();
  }
  int64_t getNumKeys() override { return std::stoll(client_.ask({"count"}).value()); }

  Value get(const std::string& key) override { return value_of(await(key, timeout_)); }
  bool check(const std::vector<std::string>& keys) override {
    return std::ranges::all_of(
        keys, [&](const std::string& key) { return client_.ask({"get", key, "0"}).has_value(); });
  }
  void wait(const std::vector<std::string>& keys) override { wait(keys, timeout_); }
  void wait(const std::vector<std::string>& keys,
            const std::chrono::milliseconds& timeout) override {
    for (const std::string& key : keys) await(key, timeout);
  }

 private:
  static std::string text_of(const Value& value) { return {value.begin(), value.end()}; }
  static Value value_of(const std::string& text) { return {text.begin(), text.end()}; }

  std::string await(const std::string& key, std::chrono::milliseconds timeout) {
    if (timeout == kNoTimeout) timeout = std::chrono::years(1);
    auto value = client_.ask({"get", key, std::to_string(timeout.count())}, timeout);
    if (!value) throw StoreLost("a rank did not come within " + format_duration(timeout));
    return std::move(*value);
  }

  std::shared_ptr<WorkerStoreServer> server_;
  WorkerStoreClient client_;
};

}  // namespace xlaunch
