#include "launcher/rendezvous/http.h"

#include <fmt/format.h>

#include <boost/beast/core/detail/base64.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <optional>
#include <utility>

#include "env/net/connection.h"

namespace xlaunch {

namespace beast = boost::beast;
namespace base64 = beast::detail::base64;

struct HttpConnection::State {
  State(Loop& loop, const Endpoint& endpoint, Handlers handlers)
      : host(endpoint.text()),
        handlers(std::move(handlers)),
        connection(loop, {endpoint.host, endpoint.port},
                   {.on_data = [this](std::string_view bytes) { receive(bytes); },
                    .on_loss = [this](const Connection::Loss& loss) { give_up(loss.problem); }}) {}

  void receive(std::string_view bytes) {
    if (!parser || unparsed.size() > unparsed_limit_bytes) return give_up("it does not speak HTTP");
    unparsed += bytes;
    beast::error_code error;
    while (!unparsed.empty() && !error && !parser->is_done()) {
      unparsed.erase(0, parser->put(boost::asio::buffer(unparsed), error));
    }
    if (error && error != beast::http::error::need_more) return give_up("it does not speak HTTP");
    if (!parser->is_header_done()) return;

    const auto status = static_cast<int>(parser->get().result_int());
    const std::string piece = std::exchange(parser->get().body(), {});
    const bool is_last = parser->is_done();
    if (is_last) parser.reset();
    const auto on_body = handlers.on_body;
    on_body(status, piece, is_last);
  }

  void give_up(const std::string& problem) {
    const auto on_failure = handlers.on_failure;
    on_failure(problem);
  }

  static constexpr size_t unparsed_limit_bytes = size_t{64} << 10;
  static constexpr uint64_t announced_limit_bytes = uint64_t{256} << 20;

  std::string host;
  Handlers handlers;
  Connection connection;
  std::string unparsed;
  std::optional<beast::http::response_parser<beast::http::string_body>> parser;
};

HttpConnection::HttpConnection(Loop& loop, const Endpoint& endpoint, Handlers handlers)
    : state_(std::make_unique<State>(loop, endpoint, std::move(handlers))) {}

HttpConnection::~HttpConnection() = default;

void HttpConnection::post(std::string_view target, std::string_view json) {
  state_->parser.emplace().body_limit(State::announced_limit_bytes);
  state_->connection.send(std::make_shared<const std::string>(
      fmt::format("POST {} HTTP/1.1\r\nHost: {}\r\nContent-Type: "
                  "application/json\r\nContent-Length: {}\r\n\r\n{}",
                  target, state_->host, json.size(), json)));
}

const std::string& HttpConnection::local_address() const {
  return state_->connection.local_address();
}

std::string to_base64(std::string_view bytes) {
  std::string text(base64::encoded_size(bytes.size()), '\0');
  base64::encode(text.data(), bytes.data(), bytes.size());
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  bytes.resize(base64::decode(bytes.data(), text.data(), text.size()).first);
  return bytes;
}

}  // namespace xlaunch
