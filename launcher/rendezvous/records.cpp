#include "launcher/rendezvous/records.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "env/base/error.h"
#include "env/base/json.h"

namespace xlaunch {

// The members are the bulk of a large job's record, so they go without their field names.
template <class AnyJson>
void to_json(AnyJson& json, const Member& member) {
  json = AnyJson::array({member.id, member.host, member.role, member.workers});
}

template <class AnyJson>
void from_json(const AnyJson& json, Member& member) {
  member = {json.at(0), json.at(1), json.at(2), json.at(3)};
}

namespace {

constexpr int record_format = 1;
constexpr int most_workers = 1024;

// Each record's fields are listed once, for both directions.
template <class Visit>
void visit_fields(Failure& failure, Visit& field) {
  field("kind", failure.kind)("rank", failure.rank)("host", failure.host)("pid", failure.pid);
  field("code", failure.exit.code)("signal", failure.exit.signal)("message", failure.message);
  field("tail", failure.tail)("log", failure.log_path)("callstack", failure.callstack);
  field("timestamp", failure.timestamp)("by_peer", failure.caused_by_peer)("late", failure.late);
}

template <class Visit>
void visit_fields(Node& node, Visit& field) {
  field("member", node.member)("job", node.job_id)("wanted_rank", node.wanted_rank);
  field("hosts_store", node.hosts_store)("address", node.address)("port", node.port);
  field("refusal", node.refusal);
  Report& report = node.report;
  field("attempt", report.attempt)("activity", report.activity)("failure", report.failure);
  field("failed", report.failed_ranks)("waiting", report.waiting_ranks)("stall", report.stall);
  field("step", report.step)("interrupt", report.interrupt)("leaving", report.leaving);
}

template <class Visit>
void visit_fields(Job& job, Visit& field) {
  field("id", job.id)("leader", job.leader)("terms", job.terms)("founder", job.founder);
  field("stage", job.stage)("attempt", job.attempt)("restarts", job.restarts);
  field("members", job.members)("master_addr", job.master_addr)("master_port", job.master_port);
  field("cause", job.cause)("signal", job.signal)("failure", job.failure)("step", job.step);
  field("streak", job.streak)("status", job.status);
  field("notice", job.notice)("notice_number", job.notice_number);
  field("without_peer_to_peer", job.without_peer_to_peer);
}

struct Write {
  Json json = Json::object();

  template <class Value>
  Write& operator()(const char* name, const Value& value) {
    json[name] = value;
    return *this;
  }
  Write& operator()(const char* name, std::optional<Failure> failure) {
    if (!failure) return *this;
    Write inner;
    visit_fields(*failure, inner);
    return (*this)(name, inner.json);
  }
};

struct Read {
  const Json& json;

  template <class Value>
  Read& operator()(const char* name, Value& value) {
    json.at(name).get_to(value);
    return *this;
  }
  Read& operator()(const char* name, std::optional<Failure>& failure) {
    if (!json.contains(name)) return *this;
    Read inner{json.at(name)};
    visit_fields(failure.emplace(), inner);
    return *this;
  }
};

template <class Record>
std::string write_record(Record record) {
  Write write;
  visit_fields(record, write("format", record_format));
  return write.json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class Record>
std::optional<Record> read_record(std::string_view text) {
  try {
    const Json json = parse_json(text, "the store");
    if (json.at("format") != record_format) return std::nullopt;
    Record record;
    Read read{json};
    visit_fields(record, read);
    return record;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

bool is_plausible(const Member& member) {
  return member.workers >= 1 && member.workers <= most_workers;
}

}  // namespace

std::string to_record(const Node& node) {
  return write_record(node);
}

std::string to_record(const Job& job) {
  return write_record(job);
}

std::optional<Node> read_node(std::string_view record) {
  auto node = read_record<Node>(record);
  return node && is_plausible(node->member) ? node : std::nullopt;
}

std::optional<Job> read_job(std::string_view record) {
  auto job = read_record<Job>(record);
  return job && std::ranges::all_of(job->members, is_plausible) ? job : std::nullopt;
}

}  // namespace xlaunch
