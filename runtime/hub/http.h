#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "env/base/error.h"

namespace xlaunch::hub {

// Neither the Hub nor the cache has what was asked for.
class Unavailable : public Refusal {
 public:
  template <class... Args>
  explicit Unavailable(fmt::format_string<Args...> format, Args&&... args)
      : Refusal(fmt::format(format, std::forward<Args>(args)...)) {}
};

struct Response {
  int status = 0;       // 0 if none arrived
  std::string failure;  // why the exchange broke off, if it did
  bool timed_out = false;
  // By lower-case name. The Hub's own, which begin with "x-", are kept from earlier redirects.
  std::map<std::string, std::string, std::less<>> headers;

  std::string header(std::string_view name) const;
  // The same request may well succeed later.
  bool is_transient() const;
  // How long the server asks to be left alone, by RateLimit or Retry-After; zero if it does not.
  std::chrono::seconds asked_wait() const;
  // "HTTP 503", or the failure.
  std::string describe() const;
};

// A request to an API, whose answer is short.
struct ApiCall {
  const char* method = "GET";
  std::string url;
  std::string_view body;
  // Whole lines, such as "Content-Type: application/json".
  std::vector<std::string> headers;
  std::chrono::milliseconds stall_timeout{10'000};
};

// HTTP through libcurl, with connections kept open and the usual proxy and certificate variables.
// Redirects are followed, and the token goes only to the scheme, host and port of `endpoint`.
class HttpClient {
 public:
  // Gets the body of a successful answer, piece by piece, with each piece's offset in the file.
  using Receiver = std::function<void(int64_t offset, std::string_view bytes)>;

  HttpClient(const std::string& endpoint, std::string token);

  // Stops at a redirect that already describes the file.
  Response head(const std::string& url, std::chrono::milliseconds timeout);
  // Asks for the bytes from `offset` on; a server may send all of them instead.
  Response get(const std::string& url, int64_t offset, std::chrono::milliseconds stall_timeout,
               const Receiver& receive);
  // Sends a form that may hold a secret, so no redirect is followed.
  Response post(const std::string& url, const std::string& form, std::chrono::milliseconds timeout,
                const Receiver& receive);
  // No redirect is followed. `answer` gets the body whatever the status, up to 64 MiB.
  Response call(const ApiCall& request, std::string& answer);

 private:
  struct Exchange;

  Response follow(std::string url, Exchange& exchange);
  void send(const std::string& url, Exchange& exchange);

  std::string trusted_origin_;
  std::string token_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

// "https://host", with a port that is not the default, and no password. Empty for a broken URL.
std::string origin_of(const std::string& url);

std::string to_base64(std::string_view bytes);

// For one segment of a URL's path.
std::string escape_segment(std::string_view text);

}  // namespace xlaunch::hub
