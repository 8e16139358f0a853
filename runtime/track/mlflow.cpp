// MLflow, through version 2.0 of its REST API.

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "env/base/text.h"
#include "runtime/hub/http.h"
#include "runtime/track/tracker.h"

namespace xlaunch {
namespace {

// The server's limits for one call, and for a setting's text.
constexpr size_t most_metrics_at_once = 1000;
constexpr size_t most_params_at_once = 100;
constexpr size_t longest_param = 500;

int64_t milliseconds_now() {
  using namespace std::chrono;
  return duration_cast<milliseconds>(system_clock::now().time_since_epoch()).count();
}

std::string mlflow_address(const WatchSpec& watch) {
  std::string uri = watch.mlflow_uri.empty() ? get_variable("MLFLOW_TRACKING_URI").value_or("")
                                             : watch.mlflow_uri;
  if (!uri.starts_with("http://") && !uri.starts_with("https://")) {
    refuse(
        "it needs a server; start `mlflow server`, and set MLFLOW_TRACKING_URI to its http:// or "
        "https:// address");
  }
  while (uri.ends_with('/')) uri.pop_back();
  return uri;
}

class Mlflow final : public Tracker {
 public:
  explicit Mlflow(const TrackedRun& run)
      : run_(run), address_(mlflow_address(run.watch)), client_(address_, "") {
    const auto user = get_variable("MLFLOW_TRACKING_USERNAME");
    const auto password = get_variable("MLFLOW_TRACKING_PASSWORD");
    if (user && password) {
      headers_.push_back("Authorization: Basic " + hub::to_base64(*user + ":" + *password));
    } else if (const auto token = get_variable("MLFLOW_TRACKING_TOKEN")) {
      if (token->find_first_of("\r\n") != std::string::npos) {
        refuse("MLFLOW_TRACKING_TOKEN holds a line break; remove that");
      }
      headers_.push_back("Authorization: Bearer " + *token);
    }
  }

  std::string open(const std::string& id) override {
    id_ = id.empty() ? get_variable("MLFLOW_RUN_ID").value_or("") : id;
    Json update{{"run_id", id_}, {"status", "RUNNING"}};
    if (!run_.watch.run_name.empty()) update["run_name"] = run_.watch.run_name;
    // The noted run may be on another server.
    if (id_.empty() || call("runs/update", update, /*may_lack=*/!id.empty()).is_null()) {
      const Json made = call("runs/create", {{"experiment_id", find_experiment()},
                                             {"run_name", run_.name()},
                                             {"start_time", milliseconds_now()}});
      id_ = made.at("run").at("info").at("run_id");
    }
    return id_;
  }

  void send(const Json& lines, int64_t time) override {
    if (!has_sent_params_) send_params();
    Json metrics = Json::array();
    for (const Json& line : lines) {
      for (const auto& [name, value] : line.items()) {
        if (name == "step" || !value.is_number()) continue;
        metrics.push_back({{"key", metric_key(name)},
                           {"value", value},
                           {"timestamp", time},
                           {"step", line["step"]}});
      }
    }
    log_in_batches("metrics", metrics, most_metrics_at_once);
  }

  void close(const std::string& status) override {
    if (status.empty()) return;
    const char* theirs = status == "failed"        ? "FAILED"
                         : status == "interrupted" ? "KILLED"
                                                   : "FINISHED";
    call("runs/update", {{"run_id", id_}, {"status", theirs}, {"end_time", milliseconds_now()}});
  }

 private:
  static std::string metric_key(std::string name) {
    const auto is_odd = [](unsigned char c) {
      return std::isalnum(c) == 0 &&
             std::string_view("_-./ ").find(static_cast<char>(c)) == std::string_view::npos;
    };
    std::ranges::replace_if(name, is_odd, '_');
    return name;
  }

  // Null if the server has no such thing and `may_lack` says that this can be.
  Json call(const std::string& path, const Json& body, bool may_lack = false) {
    const std::string text = body.dump(-1, ' ', false, Json::error_handler_t::replace);
    std::string answer;
    const hub::Response response =
        client_.call({body.is_null() ? "GET" : "POST",
                      fmt::format("{}/api/2.0/mlflow/{}", address_, path), text, headers_},
                     answer);
    const std::string server = hub::origin_of(address_);
    if (response.is_transient()) fail("{}: {}", server, response.describe());
    if (may_lack && response.status == 404) return {};
    if (response.status != 200 || !Json::accept(answer)) {
      refuse("{} answers {} ({:.200}); check the address and the login", server,
             response.describe(), trim(answer));
    }
    return parse_json(answer, server);
  }

  std::string find_experiment() {
    const std::string name = run_.watch.project.empty()
                                 ? get_variable("MLFLOW_EXPERIMENT_NAME").value_or("")
                                 : run_.watch.project;
    if (name.empty()) return get_variable("MLFLOW_EXPERIMENT_ID").value_or("0");
    const std::string query =
        "experiments/get-by-name?experiment_name=" + hub::escape_segment(name);
    if (call(query, {}, /*may_lack=*/true).is_null()) {
      try {
        call("experiments/create", {{"name", name}});
      } catch (const Refusal&) {
        // Another job of a sweep may have made it meanwhile.
        if (call(query, {}, /*may_lack=*/true).is_null()) throw;
      }
    }
    return call(query, {}).at("experiment").at("experiment_id");
  }

  // A run's params cannot change, so a resumed run adds only the new ones.
  void send_params() {
    const Json data = call("runs/get?run_id=" + hub::escape_segment(id_), {})
                          .at("run")
                          .value("data", Json::object());
    SettingTexts missing = run_.settings;
    for (const Json& param : data.value("params", Json::array())) missing.erase(param.at("key"));
    Json params = Json::array();
    for (const auto& [name, value] : missing) {
      params.push_back({{"key", name}, {"value", fmt::format("{:.{}}", value, longest_param)}});
    }
    log_in_batches("params", params, most_params_at_once);
    has_sent_params_ = true;
  }

  void log_in_batches(const char* kind, const Json& items, size_t most) {
    for (size_t first = 0; first < items.size(); first += most) {
      const Json::array_t batch(items.begin() + first,
                                items.begin() + std::min(first + most, items.size()));
      call("runs/log-batch", {{"run_id", id_}, {kind, batch}});
    }
  }

  const TrackedRun& run_;
  std::string address_;
  hub::HttpClient client_;
  std::vector<std::string> headers_{"Content-Type: application/json"};
  std::string id_;
  bool has_sent_params_ = false;
};

}  // namespace

std::unique_ptr<Tracker> make_mlflow_tracker(const TrackedRun& run) {
  return std::make_unique<Mlflow>(run);
}

}  // namespace xlaunch
