#include "runtime/hub/http.h"

#include <curl/curl.h>
#include <openssl/evp.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <exception>

#include "env/base/text.h"
#include "env/base/version.h"
#include "env/base/words.h"

namespace xlaunch::hub {
namespace {

using namespace std::chrono_literals;

constexpr int most_redirects = 10;
constexpr std::chrono::milliseconds connect_timeout = 10s;

std::string take_string(char* owned) {
  const std::unique_ptr<char, void (*)(void*)> owner(owned, curl_free);
  return owned != nullptr ? owned : "";
}

std::chrono::seconds seconds_in(std::string_view digits) {
  int32_t seconds = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), seconds);
  return std::chrono::seconds(std::max(seconds, 0));
}

void use_environment(CURL* curl, const std::string& url) {
  for (const char* variable : {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    if (const auto file = get_variable(variable)) {
      curl_easy_setopt(curl, CURLOPT_CAINFO, file->c_str());
    }
  }
  if (const auto folder = get_variable("SSL_CERT_DIR")) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
  }
  // libcurl reads every other proxy variable itself.
  const auto proxy = get_variable("HTTP_PROXY");
  if (proxy && url.starts_with("http:") && !get_variable("http_proxy")) {
    curl_easy_setopt(curl, CURLOPT_PROXY, proxy->c_str());
  }
}

}  // namespace

std::string Response::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

bool Response::is_transient() const {
  return !failure.empty() || status == 408 || status == 429 || status >= 500;
}

std::chrono::seconds Response::asked_wait() const {
  // For each quota, the requests that remain and the seconds until it is reset: "api";r=0;t=55
  std::string quotas = status == 429 ? header("ratelimit") : "";
  std::erase(quotas, ' ');
  std::chrono::seconds wait{};
  for (const std::string_view quota : pieces(quotas, ',')) {
    const auto parameters = pieces(quota, ';');
    if (std::ranges::count(parameters, "r=0") == 0) continue;
    for (const std::string_view parameter : parameters) {
      // The seconds are rounded, perhaps down.
      if (parameter.starts_with("t=")) wait = std::max(wait, seconds_in(parameter.substr(2)) + 1s);
    }
  }
  const std::string after = header("retry-after");
  if (after.empty() || is_digits(after)) return std::max(wait, seconds_in(after));
  const std::chrono::seconds until_date(curl_getdate(after.c_str(), nullptr) - std::time(nullptr));
  return std::max(wait, until_date);
}

std::string Response::describe() const {
  return failure.empty() ? fmt::format("HTTP {}", status) : failure;
}

// One request and its redirects.
struct HttpClient::Exchange {
  const Receiver* receive = nullptr;  // null for HEAD
  const std::string* form = nullptr;  // for POST
  const ApiCall* call = nullptr;
  int64_t offset = 0;
  std::chrono::milliseconds timeout{};
  CURL* curl = nullptr;
  Response response;
  int64_t received_bytes = 0;
  std::exception_ptr error;

  static size_t on_header(char* data, size_t, size_t size, Exchange* self) {
    const std::string_view line(data, size);
    if (const size_t colon = line.find(':'); colon != line.npos) {
      const std::string_view value = trim(line.substr(colon + 1));
      const auto [header, is_new] =
          self->response.headers.emplace(to_lower(line.substr(0, colon)), value);
      // These are lists, which may come in several lines.
      if (!is_new && (header->first == "link" || header->first == "ratelimit")) {
        header->second += fmt::format(", {}", value);
      }
    }
    return size;
  }

  static size_t on_body(char* data, size_t, size_t size, Exchange* self) {
    long status = 0;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206 && self->call == nullptr) return size;
    try {
      (*self->receive)((status == 206 ? self->offset : 0) + self->received_bytes, {data, size});
    } catch (...) {
      self->error = std::current_exception();
      return 0;
    }
    self->received_bytes += static_cast<int64_t>(size);
    return size;
  }
};

HttpClient::HttpClient(const std::string& endpoint, std::string token)
    : trusted_origin_(origin_of(endpoint)),
      token_(std::move(token)),
      handle_(curl_easy_init(), curl_easy_cleanup) {
  if (!handle_) fail("cannot start libcurl");
}

Response HttpClient::head(const std::string& url, std::chrono::milliseconds timeout) {
  Exchange exchange{.timeout = timeout};
  return follow(url, exchange);
}

Response HttpClient::get(const std::string& url, int64_t offset,
                         std::chrono::milliseconds stall_timeout, const Receiver& receive) {
  Exchange exchange{.receive = &receive, .offset = offset, .timeout = stall_timeout};
  return follow(url, exchange);
}

Response HttpClient::post(const std::string& url, const std::string& form,
                          std::chrono::milliseconds timeout, const Receiver& receive) {
  Exchange exchange{.receive = &receive, .form = &form, .timeout = timeout};
  send(url, exchange);
  return exchange.response;
}

Response HttpClient::call(const ApiCall& request, std::string& answer) {
  constexpr size_t longest_answer = 64 << 20;
  answer.clear();
  const Receiver receive = [&](int64_t /*offset*/, std::string_view bytes) {
    answer += bytes;
    if (answer.size() > longest_answer) fail("{} answers without end", origin_of(request.url));
  };
  Exchange exchange{.receive = &receive, .call = &request, .timeout = request.stall_timeout};
  send(request.url, exchange);
  return exchange.response;
}

Response HttpClient::follow(std::string url, Exchange& exchange) {
  Response& response = exchange.response;
  for (int hop = 0; hop <= most_redirects; ++hop) {
    std::erase_if(response.headers, [](auto& header) { return !header.first.starts_with("x-"); });
    send(url, exchange);
    char* next = nullptr;
    curl_easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &next);
    const bool described =
        exchange.receive == nullptr && response.headers.contains("x-linked-size");
    if (next == nullptr || described || !response.failure.empty()) return response;
    url = next;
  }
  return {.failure = "too many redirects"};
}

void HttpClient::send(const std::string& url, Exchange& exchange) {
  CURL* curl = exchange.curl = handle_.get();
  curl_easy_reset(curl);
  use_environment(curl, url);

  curl_slist* headers = curl_slist_append(nullptr, "Accept-Encoding: identity");
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> owner(headers, curl_slist_free_all);
  if (!token_.empty() && origin_of(url) == trusted_origin_) {
    curl_slist_append(headers, ("Authorization: Bearer " + token_).c_str());
  }
  if (exchange.offset > 0) {
    curl_slist_append(headers, fmt::format("Range: bytes={}-", exchange.offset).c_str());
  }
  if (const ApiCall* call = exchange.call) {
    for (const std::string& header : call->headers) curl_slist_append(headers, header.c_str());
    if (std::string_view(call->method) != "GET") {
      curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                       static_cast<curl_off_t>(call->body.size()));
      curl_easy_setopt(curl, CURLOPT_POSTFIELDS, call->body.empty() ? "" : call->body.begin());
      curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call->method);
    }
  }
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, fmt::format("xlaunch/{}", version()).c_str());
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Exchange::on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Exchange::on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  // A timeout must not wait for a name server that never answers.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, long{connect_timeout.count()});
  if (exchange.form != nullptr) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, exchange.form->c_str());
  if (exchange.receive == nullptr) {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, long{exchange.timeout.count()});
  } else {
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(exchange.timeout);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{seconds.count()});
  }

  const CURLcode code = curl_easy_perform(curl);
  if (exchange.error) std::rethrow_exception(exchange.error);
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  exchange.response.status = static_cast<int>(status);
  exchange.response.timed_out = code == CURLE_OPERATION_TIMEDOUT;
  // libcurl's fixed texts only: its detailed ones can quote a proxy's password or a signed URL.
  if (code != CURLE_OK) exchange.response.failure = curl_easy_strerror(code);
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return {};
  const auto part = [&](CURLUPart which, unsigned flags) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, flags);
    return to_lower(take_string(text));
  };
  const std::string port = part(CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return fmt::format("{}://{}{}{}", part(CURLUPART_SCHEME, 0), part(CURLUPART_HOST, 0),
                     port.empty() ? "" : ":", port);
}

std::string to_base64(std::string_view bytes) {
  std::vector<unsigned char> text(bytes.size() / 3 * 4 + 5);
  const int length =
      EVP_EncodeBlock(text.data(), reinterpret_cast<const unsigned char*>(bytes.data()),
                      static_cast<int>(bytes.size()));
  return {text.begin(), text.begin() + length};
}

std::string escape_segment(std::string_view text) {
  return take_string(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())));
}

}  // namespace xlaunch::hub
