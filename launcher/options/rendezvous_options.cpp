#include "launcher/options/rendezvous_options.h"

#include <algorithm>
#include <cctype>
#include <random>
#include <tuple>

#include "env/base/error.h"
#include "env/base/text.h"
#include "env/worker/job_token.h"

namespace xlaunch {
namespace {

using Backend = RendezvousOptions::Backend;

constexpr size_t token_limit_bytes = 4096;
constexpr size_t longest_name = 255;

std::string checked_host(std::string_view host, const Setting& setting) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("._-:%").find(c) != std::string_view::npos;
  };
  if (host.empty() || host.size() > longest_name || !std::ranges::all_of(host, is_allowed)) {
    setting.reject("does not name a host; write a name, an IPv4 address or [an IPv6 address]");
  }
  return std::string(host);
}

Endpoint parse_endpoint(std::string_view text, uint16_t default_port, const Setting& setting) {
  if (text.starts_with("https://")) setting.reject("asks for TLS; use a plain endpoint or a proxy");
  if (text.starts_with("http://")) text.remove_prefix(7);
  const size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
  Endpoint endpoint{checked_host(text.substr(0, colon), setting), default_port};
  if (colon != std::string_view::npos) {
    const Setting port{std::string(text.substr(colon + 1)), setting.source + "'s port"};
    endpoint.port = static_cast<uint16_t>(port.to_int(0, 65535));
  }
  return endpoint;
}

void read_endpoints(const Settings& settings, RendezvousOptions& options) {
  const Setting* address = find_setting(settings, "master_addr");
  const Setting* port = find_setting(settings, "master_port");
  const Setting* endpoint = find_setting(settings, "rdzv_endpoint");
  const uint16_t usual_port = options.backend == Backend::etcd      ? 2379
                              : options.standalone()                ? 0
                              : options.backend == Backend::elastic ? 29400
                                                                    : 29500;
  if (endpoint == nullptr || split_list(endpoint->value).empty()) {
    options.endpoints = {
        {address != nullptr ? checked_host(address->value, *address) : "127.0.0.1",
         port != nullptr ? static_cast<uint16_t>(port->to_int(0, 65535)) : usual_port}};
    if (port != nullptr) options.port_source = port->source;
  } else {
    for (const std::string& text : split_list(endpoint->value)) {
      options.endpoints.push_back(parse_endpoint(text, usual_port, *endpoint));
    }
    if (options.endpoints.size() > 1 && options.backend != Backend::etcd) {
      endpoint->reject("names several hosts, which only --rdzv_backend etcd can use; give one");
    }
    options.port_source = endpoint->source;
    for (const Setting* unused : {address, port}) {
      if (unused != nullptr) notice("{} overrides {}", endpoint->quoted(), unused->quoted());
    }
    // Here the endpoint was for launchers to meet at, and there is only one.
    if (options.standalone() && options.backend == Backend::elastic) {
      if (options.endpoints.front().port != 0) {
        notice("{} is not used: a job of one node meets nobody", endpoint->quoted());
      }
      options.endpoints = {{"127.0.0.1", 0}};
    }
  }
  if (!options.standalone() && options.endpoints.front().port == 0) {
    refuse("{} asks for any free port, which other nodes cannot know; name one",
           options.port_source);
  }
}

void read_conf_entry(const std::string& key, const Setting& value, RendezvousOptions& options) {
  const std::map<std::string, Seconds*> durations = {
      {"timeout", &options.join_timeout},
      {"join_timeout", &options.join_timeout},
      {"last_call_timeout", &options.last_call_timeout},
      {"read_timeout", &options.read_timeout},
      {"close_timeout", &options.close_timeout},
      {"keep_alive_interval", &options.keep_alive_interval}};
  if (const auto duration = durations.find(key); duration != durations.end()) {
    *duration->second = value.to_seconds();
    if (std::min(options.keep_alive_interval, options.join_timeout) < Seconds(0.05)) {
      value.reject("must be at least 0.05");
    }
  } else if (key == "keep_alive_max_attempt") {
    options.keep_alive_max_attempt = value.to_int(2, 1000);
  } else if (key == "is_host") {
    options.is_host = value.to_bool();
  } else if (key == "etcd_prefix") {
    options.etcd_prefix = value.value;
  } else if (key == "protocol" || key == "store_type") {
    value.to_choice({key == "protocol" ? "http" : "tcp"});
  } else if (key == "heartbeat_timeout" || key == "use_libuv") {
    notice("{} tunes torchrun's own store, and has no effect here", value.source);
  } else {
    std::vector<std::string> known = {"keep_alive_max_attempt", "is_host", "etcd_prefix"};
    for (const auto& entry : durations) known.push_back(entry.first);
    const auto close = closest_word(key, known);
    refuse("{} cannot be honoured; {}", value.source,
           close ? fmt::format("did you mean {}?", *close) : "remove it");
  }
}

void read_conf(const Setting& conf, RendezvousOptions& options) {
  for (const std::string& entry : split_list(conf.value)) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos) conf.reject("must read key=value,key=value");
    const std::string key(trim(std::string_view(entry).substr(0, equals)));
    read_conf_entry(key, {entry.substr(equals + 1), conf.source + " " + key}, options);
  }
}

std::optional<std::string> read_token(const Settings& settings, bool has_peers) {
  const Setting* file = find_setting(settings, "job_token_file");
  if (is_switched_on(settings, "open_to_anyone")) {
    const Setting& open = settings.at("open_to_anyone");
    if (file != nullptr) {
      refuse("{} and {} exclude each other; give one", open.source, file->source);
    }
    if (!has_peers) notice("{} is not used: a job of one node meets nobody", open.source);
    if (has_peers && get_variable(job_token_variable)) {
      notice("{} overrides {}", open.source, job_token_variable);
    }
    return "";
  }
  if (file == nullptr) return has_peers ? token_in_variable() : std::nullopt;
  std::string token(trim(read_text(file->value, token_limit_bytes)));
  if (token.empty()) file->reject("is an empty file; write a long random secret into it");
  return token;
}

void read_node_rank(const Settings& settings, RendezvousOptions& options) {
  const Setting* rank = find_setting(settings, "node_rank");
  if (rank != nullptr) options.node_rank = rank->to_int(0, node_limit);
  if (options.backend != Backend::fixed) return;
  options.node_rank = options.node_rank.value_or(0);
  if (*options.node_rank >= options.max_nodes) {
    rank->reject(fmt::format("is outside a job of {} node(s); count from 0, or raise --nnodes",
                             options.max_nodes));
  }
}

}  // namespace

std::string Endpoint::text() const {
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

std::pair<int, int> node_range(const Setting& nnodes) {
  const size_t colon = nnodes.value.find(':');
  const auto count = [&](std::string text) {
    try {
      return Setting{std::move(text)}.to_int(1, node_limit);
    } catch (const Refusal&) {
      nnodes.reject(fmt::format("must be N or MIN:MAX, with numbers from 1 to {}", node_limit));
    }
  };
  const int least = count(nnodes.value.substr(0, colon));
  const int most = count(nnodes.value.substr(colon + 1));
  if (least > most) nnodes.reject("has MIN above MAX; swap them");
  return {least, most};
}

std::string random_id() {
  // The default source asks the CPU what it can do, which takes milliseconds in a virtual machine.
  std::random_device random("/dev/urandom");
  return fmt::format("{:08x}-{:04x}-{:04x}-{:04x}-{:04x}{:08x}", random(), random() & 0xffff,
                     random() & 0xffff, random() & 0xffff, random() & 0xffff, random());
}

RendezvousOptions resolve_rendezvous_options(const Settings& settings) {
  RendezvousOptions options;
  const Setting* nnodes = find_setting(settings, "nnodes");
  if (nnodes != nullptr) std::tie(options.min_nodes, options.max_nodes) = node_range(*nnodes);
  const bool standalone = is_switched_on(settings, "standalone");
  const Setting* address = find_setting(settings, "local_addr");
  if (address != nullptr && (standalone || options.max_nodes == 1)) {
    notice("{} is not used: a job of one node meets nobody", address->quoted());
  }
  if (standalone) {
    if (options.min_nodes > 1) nnodes->reject("contradicts --standalone; drop one");
    if (options.max_nodes > 1) notice("--standalone overrides {}", nnodes->quoted());
    for (const char* name : {"rdzv_backend", "rdzv_endpoint", "rdzv_id", "rdzv_conf", "node_rank",
                             "master_addr", "master_port", "job_token_file", "open_to_anyone"}) {
      const Setting* unused = find_setting(settings, name);
      if (unused != nullptr) notice("--standalone overrides {}", unused->quoted());
    }
    return {.endpoints = {{"127.0.0.1", 0}}, .run_id = random_id()};
  }

  if (const Setting* backend = find_setting(settings, "rdzv_backend")) {
    const std::string name = backend->to_choice({"static", "c10d", "etcd", "etcd-v2"});
    if (name != "static") options.backend = name == "c10d" ? Backend::elastic : Backend::etcd;
  }
  if (options.backend == Backend::fixed) {
    if (options.min_nodes < options.max_nodes) {
      notice("{} is elastic only with --rdzv_backend c10d or etcd; waiting for all {} nodes",
             nnodes->quoted(), options.max_nodes);
    }
    options.min_nodes = options.max_nodes;
    options.join_timeout = Seconds(900);
  }
  read_node_rank(settings, options);
  read_endpoints(settings, options);
  if (const Setting* conf = find_setting(settings, "rdzv_conf")) read_conf(*conf, options);
  if (address != nullptr) options.local_addr = checked_host(address->value, *address);
  if (const Setting* id = find_setting(settings, "rdzv_id")) {
    if (id->value.size() > longest_name) id->reject("is too long; use at most 255 bytes");
    options.run_id = id->value;
  } else if (options.standalone() && options.endpoints.front().port == 0) {
    options.run_id = random_id();
  }
  options.token = read_token(settings, /*has_peers=*/!options.standalone());
  return options;
}

}  // namespace xlaunch
