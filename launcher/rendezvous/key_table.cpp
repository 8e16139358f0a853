#include "launcher/rendezvous/key_table.h"

namespace xlaunch {
namespace {

constexpr size_t most_per_session = 8;
constexpr size_t longest_key = 256;

}  // namespace

KeyTable::SessionId KeyTable::open(Deliver deliver) {
  sessions_[++last_session_].deliver = std::move(deliver);
  return last_session_;
}

bool KeyTable::handle(SessionId session, const Message& request) {
  const std::string& verb = request.at(0);
  if (request.size() == 1 && verb == "ping") {
    sessions_.at(session).deliver(encode({"pong"}));
    return true;
  }
  if (request.size() < 2 || request[1].size() > longest_key) return false;
  const std::string& key = request[1];
  if (request.size() == 2 && verb == "watch") return watch(session, key);
  if (request.size() == 3 && verb == "put") return put(session, key, request[2]);
  if (request.size() == 3 && verb == "claim") {
    return entries_.contains(key) || put(session, key, request[2]);
  }
  if (request.size() == 4 && verb == "put_lasting") {
    return !sessions_.at(session).keys.contains(request[3]) || put(nobody, key, request[2]);
  }
  return false;
}

bool KeyTable::watch(SessionId session, const std::string& prefix) {
  Session& watcher = sessions_.at(session);
  if (!prefix.ends_with('/') || watcher.prefixes.size() >= most_per_session) return false;
  if (!watcher.prefixes.insert(prefix).second) return false;
  watchers_[prefix].insert(session);
  for (auto entry = entries_.lower_bound(prefix);
       entry != entries_.end() && entry->first.starts_with(prefix); ++entry) {
    watcher.deliver(entry->second.change);
  }
  watcher.deliver(encode({"synced", prefix}));
  return true;
}

bool KeyTable::put(SessionId owner, const std::string& key, const std::string& value) {
  std::set<std::string>& keys = sessions_.at(owner).keys;
  if (!keys.contains(key) && keys.size() >= most_per_session) return false;
  Entry& entry = entries_[key];
  if (entry.owner != nobody && entry.owner != owner) return false;
  sessions_.at(entry.owner).keys.erase(key);
  keys.insert(key);
  entry = {encode({"set", key, value}), owner};
  broadcast(key, entry.change);
  return true;
}

void KeyTable::close(SessionId session) {
  const auto closed = sessions_.extract(session);
  if (!closed) return;
  for (const std::string& prefix : closed.mapped().prefixes) {
    watchers_.at(prefix).erase(session);
    if (watchers_.at(prefix).empty()) watchers_.erase(prefix);
  }
  for (const std::string& key : closed.mapped().keys) {
    entries_.erase(key);
    broadcast(key, encode({"gone", key}));
  }
}

void KeyTable::broadcast(std::string_view key, const Bytes& change) {
  for (size_t slash = key.find('/'); slash != key.npos; slash = key.find('/', slash + 1)) {
    const auto watchers = watchers_.find(key.substr(0, slash + 1));
    if (watchers == watchers_.end()) continue;
    for (const SessionId session : watchers->second) sessions_.at(session).deliver(change);
  }
}

}  // namespace xlaunch
