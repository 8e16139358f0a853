#include "env/net/gate.h"

#include <utility>

#include "env/worker/job_token.h"

namespace xlaunch {

Gate::Gate(Loop& loop, Descriptor listener, Rules rules, Handlers handlers)
    : rules_(rules), handlers_(std::move(handlers)) {
  listener_.emplace(
      loop, std::move(listener),
      Listener::Handlers{[this](Connection connection) { greet(std::move(connection)); },
                         [this] { make_room(); }});
}

void Gate::greet(Connection connection) {
  if (strangers_.size() >= rules_.most_strangers) make_room();
  const auto caller = strangers_.insert(strangers_.end(), {std::move(connection), random_secret()});
  caller->connection.start(
      {.on_data = [this, caller](std::string_view bytes) { receive(caller, bytes); },
       .on_loss = [this, caller](const Connection::Loss& /*loss*/) { drop(caller); }});
  caller->connection.send(
      encode({std::string(rules_.name), std::string(rules_.version), caller->nonce}));
}

void Gate::make_room() {
  if (!strangers_.empty()) return drop(strangers_.begin());
  if (handlers_.on_exhausted) handlers_.on_exhausted();
}

void Gate::receive(Callers::iterator caller, std::string_view bytes) {
  if (caller->is_turned_away) return;
  caller->decoder.feed(bytes);
  while (const auto message =
             caller->decoder.next(caller->guest ? rules_.limit_bytes : handshake_limit_bytes)) {
    caller->silent_ticks = 0;
    const bool is_valid =
        caller->guest ? caller->guest->serve(*message) : examine(caller, *message);
    if (!is_valid) return drop(caller);
    if (caller->is_turned_away) return;
  }
  if (caller->decoder.is_broken()) drop(caller);
}

bool Gate::examine(Callers::iterator caller, const Message& hello) {
  if (hello.size() != rules_.hello_fields || hello[0] != "hello") return false;
  caller->guest = handlers_.admit(caller->connection, caller->nonce, hello);
  if (caller->guest) {
    guests_.splice(guests_.end(), strangers_, caller);
  } else {
    // Closing at once could reset the connection before the caller has read the answer.
    caller->is_turned_away = true;
    caller->connection.finish();
  }
  return true;
}

void Gate::drop(Callers::iterator caller) {
  (caller->guest ? guests_ : strangers_).erase(caller);
  if (on_closed_ && guests_.empty()) std::exchange(on_closed_, nullptr)();
}

void Gate::tick(int stranger_ticks, int guest_ticks) {
  for (Callers* callers : {&strangers_, &guests_}) {
    for (auto next = callers->begin(); next != callers->end();) {
      const auto caller = next++;
      ++caller->silent_ticks;
      if (caller->silent_ticks > (caller->guest ? guest_ticks : stranger_ticks)) drop(caller);
    }
  }
}

void Gate::close(Callback done) {
  listener_.reset();
  strangers_.clear();
  if (guests_.empty()) return done();
  on_closed_ = std::move(done);
}

}  // namespace xlaunch
