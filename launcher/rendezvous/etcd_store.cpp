#include <fmt/format.h>

#include <cmath>
#include <deque>
#include <list>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/json.h"
#include "env/base/message.h"
#include "env/base/text.h"
#include "env/worker/job_token.h"
#include "launcher/rendezvous/http.h"
#include "launcher/rendezvous/store.h"

namespace xlaunch {
namespace {

using Kind = Store::Loss::Kind;

constexpr Seconds retry_delay{0.2};
constexpr Seconds shortest_request_timeout{1};
// Where a node with another token leaves its name. Every node watches this, with the job's record.
constexpr std::string_view stranger_prefix = "job/turned_away/";

// The gateway writes 64-bit numbers as strings, and leaves out zeros.
int64_t number_at(const Json& object, const char* key) {
  return std::stoll(object.value(key, "0"));
}

class EtcdStore final : public Store {
 public:
  EtcdStore(Loop& loop, const RendezvousOptions& options, std::string name, Listener& listener)
      : loop_(loop),
        options_(options),
        name_(std::move(name)),
        listener_(listener),
        root_(fmt::format("{}/{}/", options.etcd_prefix, options.run_id)),
        request_timer_(loop),
        ticker_(loop) {
    // The lease runs out a tick after this node would give up, so its workers are already ending
    // when the others count them as lost.
    const Seconds life = options.keep_alive_interval * (options.keep_alive_max_attempt + 1);
    request("/v3/lease/grant", {{"TTL", static_cast<int64_t>(std::ceil(life.count()))}},
            [this](const Json& reply) {
              lease_ = reply.at("ID");
              local_address_ = connection_->local_address();
              ticker_.start(options_.keep_alive_interval, [this] { tick(); });
              listener_.on_connected();
            });
  }

  void watch(const std::string& prefix) override {
    request("/v3/kv/range", range_of(prefix), [this, prefix](const Json& reply) {
      Stream& stream = streams_.emplace_back(loop_);
      stream.prefix = prefix;
      stream.revision = number_at(reply.at("header"), "revision");
      open(stream);
      for (const Json& entry : reply.value("kvs", Json::array())) deliver(entry);
      if (is_heard()) listener_.on_synced(prefix);
    });
  }

  void put(const std::string& key, const std::string& value) override {
    request("/v3/kv/put", put_request(key, value, lease_));
  }

  void claim(const std::string& key, const std::string& value) override {
    put_if({{"key", to_base64(root_ + key)}, {"target", "CREATE"}, {"create_revision", "0"}},
           put_request(key, value, lease_));
  }

  void put_lasting(const std::string& key, const std::string& value,
                   const std::string& claimed_key) override {
    put_if({{"key", to_base64(root_ + claimed_key)}, {"target", "LEASE"}, {"lease", lease_}},
           put_request(key, value, "0"));
  }

  void close(Callback done) override {
    if (lost_ || lease_.empty()) return done();
    ticker_.cancel();
    hang_up_streams();
    request("/v3/lease/revoke", {{"ID", lease_}}, [done](const Json& /*reply*/) { done(); });
  }

  std::string local_address() const override { return local_address_; }

 private:
  struct Request {
    std::string target;
    std::string body;
    std::function<void(const Json&)> on_reply;
  };

  struct Stream {
    explicit Stream(Loop& loop) : retry(loop) {}

    std::string prefix;
    // Everything up to here has been delivered.
    int64_t revision = 0;
    std::optional<HttpConnection> connection;
    std::string unread;
    Timer retry;
  };

  const Endpoint& endpoint() const {
    return options_.endpoints[failures_ % options_.endpoints.size()];
  }

  Json range_of(const std::string& prefix) const {
    std::string end = root_ + prefix;
    ++end.back();
    return {{"key", to_base64(root_ + prefix)}, {"range_end", to_base64(end)}};
  }

  Json put_request(const std::string& key, const std::string& value,
                   const std::string& lease) const {
    return {{"key", to_base64(root_ + key)},
            {"value", to_base64(seal(options_.token.value(), root_ + key, value))},
            {"lease", lease}};
  }

  void put_if(const Json& condition, const Json& put) {
    request("/v3/kv/txn", {{"compare", Json::array({condition})},
                           {"success", Json::array({Json{{"request_put", put}}})}});
  }

  // Requests go one at a time, so writes keep their order. Each is safe to repeat.
  void request(std::string target, const Json& body,
               std::function<void(const Json&)> on_reply = {}) {
    if (lost_) return;
    requests_.push_back({std::move(target), body.dump(), std::move(on_reply)});
    if (requests_.size() == 1) send_first();
  }

  void send_first() {
    if (!connection_) {
      connection_.emplace(
          loop_, endpoint(),
          HttpConnection::Handlers{[this](int status, std::string_view piece, bool is_last) {
                                     reply_ += piece;
                                     if (is_last) take_reply(status, std::exchange(reply_, {}));
                                   },
                                   [this](const std::string& problem) { fail_over(problem); }});
    }
    connection_->post(requests_.front().target, requests_.front().body);
    request_timer_.start(std::max(options_.keep_alive_interval, shortest_request_timeout),
                         [this] { fail_over("no answer"); });
  }

  void take_reply(int status, const std::string& body) {
    request_timer_.cancel();
    const Json reply = Json::parse(body, nullptr, /*allow_exceptions=*/false);
    if (!reply.is_object()) {
      return lose(Kind::refused, "no etcd of version 3.4 or later answers there");
    }
    if (status != 200 || reply.contains("error")) {
      const std::string problem = "etcd says " + reply.value("message", Json(status)).dump();
      if (status == 404) return lose(Kind::unreachable, "our lease has run out");
      return status >= 400 && status < 500 && status != 429 ? lose(Kind::refused, problem)
                                                            : fail_over(problem);
    }
    const Request answered = std::move(requests_.front());
    requests_.pop_front();
    if (!requests_.empty()) send_first();
    try {
      if (answered.on_reply) answered.on_reply(reply);
    } catch (const Json::exception&) {
      lose(Kind::refused, "no etcd of version 3.4 or later answers there");
    }
  }

  void fail_over(const std::string& problem) {
    problem_ = problem;
    connection_.reset();
    reply_.clear();
    ++failures_;
    if (lease_.empty() && failures_ >= options_.endpoints.size()) {
      return lose(Kind::absent, problem);
    }
    // A watch on a member that has died in silence would never hear of it.
    for (Stream& stream : streams_) reopen(stream);
    request_timer_.start(retry_delay, [this] {
      if (!requests_.empty() && !connection_) send_first();
    });
  }

  void tick() {
    if (++silent_ticks_ > options_.keep_alive_max_attempt) return lose(Kind::unreachable, problem_);
    ticker_.start(options_.keep_alive_interval, [this] { tick(); });
    request("/v3/lease/keepalive", {{"ID", lease_}}, [this](const Json& reply) {
      if (number_at(reply.at("result"), "TTL") <= 0) {
        return lose(Kind::unreachable, "our lease has run out");
      }
      silent_ticks_ = 0;
    });
  }

  void open(Stream& stream) {
    stream.connection.emplace(
        loop_, endpoint(),
        HttpConnection::Handlers{
            [this, &stream](int status, std::string_view piece, bool is_last) {
              if (status != 200 || is_last) return reopen(stream);
              stream.unread += piece;
              read_changes(stream);
            },
            [this, &stream](const std::string& /*problem*/) { reopen(stream); }});
    Json range = range_of(stream.prefix);
    range["start_revision"] = std::to_string(stream.revision + 1);
    stream.connection->post("/v3/watch", Json{{"create_request", range}}.dump());
  }

  void reopen(Stream& stream) {
    stream.connection.reset();
    stream.unread.clear();
    stream.retry.start(retry_delay, [this, &stream] { open(stream); });
  }

  void read_changes(Stream& stream) {
    for (size_t end = 0; !lost_ && (end = stream.unread.find('\n')) != std::string::npos;) {
      const Json line =
          Json::parse(stream.unread.substr(0, end), nullptr, /*allow_exceptions=*/false);
      stream.unread.erase(0, end + 1);
      if (!line.contains("result")) return reopen(stream);
      const Json& result = line["result"];
      if (result.value("canceled", false)) return lose(Kind::unreachable, "etcd ended a watch");
      for (const Json& event : result.value("events", Json::array())) {
        stream.revision = number_at(event.at("kv"), "mod_revision");
        if (event.value("type", "PUT") == "PUT") {
          tell_of_stranger(event.at("kv"));
          deliver(event.at("kv"));
        } else if (is_heard()) {
          listener_.on_change(key_of(event.at("kv")), std::nullopt);
        }
      }
    }
  }

  std::string key_of(const Json& entry) const {
    return from_base64(entry.value("key", "")).substr(root_.size());
  }

  bool is_heard() const { return !lost_ && !is_stranger_; }

  void deliver(const Json& entry) {
    const std::string key = key_of(entry);
    if (!is_heard() || key.starts_with(stranger_prefix)) return;
    // A lasting value may be that of a job which ended long ago.
    const bool is_alive = number_at(entry, "lease") != 0;
    if (const auto value =
            unseal(options_.token.value(), root_ + key, from_base64(entry.value("value", "")))) {
      has_seen_holder_ = has_seen_holder_ || is_alive;
      listener_.on_change(key, *value);
    } else if (is_alive && !has_seen_holder_) {
      // The first sign of life is another token's, so the stranger here is this node.
      leave_as_stranger();
    }
  }

  void leave_as_stranger() {
    is_stranger_ = true;
    const std::string key = fmt::format("{}{}{}", root_, stranger_prefix, lease_);
    request("/v3/kv/put", {{"key", to_base64(key)}, {"value", to_base64(name_)}, {"lease", lease_}},
            [this](const Json& /*reply*/) {
              lose(Kind::refused,
                   fmt::format("{}. Two jobs need an --rdzv_id each", other_token_reason));
            });
  }

  void tell_of_stranger(const Json& entry) {
    if (is_heard() && has_seen_holder_ && key_of(entry).starts_with(stranger_prefix)) {
      listener_.on_stranger(from_base64(entry.value("value", "")));
    }
  }

  void lose(Kind kind, const std::string& reason) {
    if (std::exchange(lost_, true)) return;
    ticker_.cancel();
    request_timer_.cancel();
    connection_.reset();
    hang_up_streams();
    listener_.on_lost({kind, reason});
  }

  // The streams themselves stay, since one of them may be delivering.
  void hang_up_streams() {
    for (Stream& stream : streams_) {
      stream.connection.reset();
      stream.retry.cancel();
    }
  }

  Loop& loop_;
  const RendezvousOptions& options_;
  std::string name_;
  Listener& listener_;
  std::string root_;
  std::string lease_;
  std::string local_address_;

  std::optional<HttpConnection> connection_;
  std::deque<Request> requests_;
  std::string reply_;
  Timer request_timer_;
  size_t failures_ = 0;
  std::string problem_ = "no answer";

  std::list<Stream> streams_;
  Timer ticker_;
  int silent_ticks_ = 0;
  bool has_seen_holder_ = false;
  bool is_stranger_ = false;
  bool lost_ = false;
};

}  // namespace

std::unique_ptr<Store> open_etcd_store(Loop& loop, const RendezvousOptions& options,
                                       const std::string& name, Store::Listener& listener) {
  return std::make_unique<EtcdStore>(loop, options, name, listener);
}

}  // namespace xlaunch
