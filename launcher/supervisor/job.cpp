#include "launcher/supervisor/job.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>

namespace xlaunch {
namespace {

bool comes_first(const Node* a, const Node* b) {
  // As unsigned, no wish comes last.
  const auto wish = [](const Node* node) {
    return std::tuple(static_cast<unsigned>(node->wanted_rank), !node->hosts_store);
  };
  if (wish(a) != wish(b)) return wish(a) < wish(b);
  // Puts node2 before node10.
  const int by_host = ::strverscmp(a->member.host.c_str(), b->member.host.c_str());
  return by_host != 0 ? by_host < 0 : a->member.id < b->member.id;
}

bool wishes_are_distinct(const std::vector<const Node*>& nodes) {
  std::set<int> wishes = {-1};
  return std::ranges::all_of(
      nodes, [&](const Node* node) { return wishes.insert(node->wanted_rank).second; });
}

}  // namespace

std::vector<const Node*> rank_nodes(std::vector<const Node*> nodes,
                                    const std::vector<Member>& previous, size_t limit) {
  std::map<std::string_view, size_t> places;
  for (const Member& member : previous) places.emplace(member.id, places.size());
  std::ranges::sort(nodes, comes_first);

  std::vector<const Node*> ranked(std::max(limit, previous.size()));
  std::erase_if(nodes, [&](const Node* node) {
    const auto place = places.find(node->member.id);
    if (place != places.end()) ranked[place->second] = node;
    return place != places.end();
  });
  auto newcomer = nodes.begin();
  for (const Node*& place : ranked) {
    if (place == nullptr && newcomer != nodes.end()) place = *newcomer++;
  }
  std::erase(ranked, nullptr);
  if (wishes_are_distinct(ranked)) std::ranges::sort(ranked, comes_first);
  return ranked;
}

std::optional<Placement> place(const Job& job, const Member& member) {
  Placement placement{.attempt = job.attempt,
                      .master_addr = job.master_addr,
                      .master_port = job.master_port,
                      .without_peer_to_peer = job.without_peer_to_peer};
  bool found = false;
  for (const Member& other : job.members) {
    if (other.id == member.id) {
      found = true;
      placement.first_rank = placement.world_size;
      placement.first_role_rank = placement.role_world_size;
      placement.node_rank = placement.node_count;
    }
    ++placement.node_count;
    placement.world_size += other.workers;
    if (other.role == member.role) placement.role_world_size += other.workers;
  }
  return found ? std::optional(placement) : std::nullopt;
}

}  // namespace xlaunch
