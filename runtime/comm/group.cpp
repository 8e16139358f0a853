#include "runtime/comm/group.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "env/base/error.h"
#include "env/worker/span.h"

namespace xlaunch {

namespace {

class Waiting {
 public:
  explicit Waiting(Heartbeat* heartbeat) : heartbeat_(heartbeat) {
    if (heartbeat_ != nullptr) heartbeat_->begin_wait();
  }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() {
    if (heartbeat_ != nullptr) heartbeat_->end_wait();
  }

 private:
  Heartbeat* heartbeat_;
};

Parcels cut_into_parcels(const at::Tensor& buffer, const std::vector<int64_t>& rows,
                         int64_t ranks) {
  if (std::ssize(rows) != ranks || std::ranges::min(rows) < 0 ||
      std::reduce(rows.begin(), rows.end()) != buffer.size(0)) {
    fail("all-to-all: the counts [{}] do not divide {} rows among {} ranks", fmt::join(rows, ", "),
         buffer.size(0), ranks);
  }
  Parcels parcels(ranks);
  for (int64_t rank = 0, first = 0; rank < ranks; first += rows[rank], ++rank) {
    if (rows[rank] > 0) parcels[rank] = buffer.narrow(0, first, rows[rank]).view(-1);
  }
  return parcels;
}

// The first character of what together() exchanges.
constexpr char succeeded = '+';
constexpr char refused = '?';
constexpr char failed = '!';

}  // namespace

void Pending::wait() {
  if (is_done()) return;
  const Waiting waiting(heartbeat_);
  const Span span({.name = "await collective", .activity = Activity::communication});
  std::exchange(completion_, nullptr)();
}

Group::Group(int64_t rank, int64_t size, std::unique_ptr<Transport> transport, Heartbeat* heartbeat,
             GroupLinks links)
    : rank_(rank),
      size_(size),
      transport_(std::move(transport)),
      heartbeat_(heartbeat),
      links_(std::move(links)) {}

at::Tensor Group::own_part(const at::Tensor& buffer) const {
  const int64_t share = buffer.numel() / size_;
  return buffer.narrow(0, rank_ * share, share);
}

Pending Group::start(const char* name, const at::Tensor& buffer,
                     const std::function<Transport::Completion()>& collective) {
  if (size_ == 1) return {};
  const int64_t bytes = buffer.numel() * buffer.element_size();
  const Span span({name, {{{"bytes", bytes}, {"ranks", size_}}}, Activity::communication});
  // A transport may do the whole collective at once, waiting for peers as it goes.
  const Waiting waiting(heartbeat_);
  return {collective(), heartbeat_};
}

Pending Group::all_reduce(const at::Tensor& buffer, Reduction reduction) {
  return start("all-reduce", buffer,
               [&] { return transport_->all_reduce(buffer.view(-1), reduction); });
}

Pending Group::all_gather(const at::Tensor& buffer) {
  return start("all-gather", buffer, [&] { return transport_->all_gather(buffer); });
}

Pending Group::reduce_scatter(const at::Tensor& buffer) {
  return start("reduce-scatter", buffer, [&] { return transport_->reduce_scatter(buffer); });
}

Pending Group::all_to_all(const at::Tensor& arrived, const std::vector<int64_t>& arrived_rows,
                          const at::Tensor& sent, const std::vector<int64_t>& sent_rows) {
  Parcels in = cut_into_parcels(arrived, arrived_rows, size_);
  Parcels out = cut_into_parcels(sent, sent_rows, size_);
  const at::Tensor own_in = std::exchange(in[rank_], {});
  const at::Tensor own_out = std::exchange(out[rank_], {});
  if (own_in.numel() != own_out.numel()) {
    fail("all-to-all: rank {} sends itself {} elements but expects {}", rank_, own_out.numel(),
         own_in.numel());
  }
  if (own_in.defined()) own_in.copy_(own_out);
  return start("all-to-all", sent, [&] { return transport_->all_to_all(in, out); });
}

std::vector<double> Group::reduce_numbers(std::vector<double> numbers, Reduction reduction) {
  // A copy, because a failed collective may go on writing after this frame is gone.
  const at::Tensor buffer =
      at::from_blob(numbers.data(), {std::ssize(numbers)}, at::kDouble).clone();
  all_reduce(buffer, reduction).wait();
  std::copy_n(buffer.const_data_ptr<double>(), numbers.size(), numbers.begin());
  return numbers;
}

void Group::barrier() {
  reduce_numbers({0}, Reduction::sum);
}

std::vector<std::string> Group::exchange(const std::string& text) {
  std::vector<double> lengths(size_);
  lengths[rank_] = static_cast<double>(text.size());
  lengths = reduce_numbers(lengths, Reduction::sum);
  const auto share = static_cast<int64_t>(std::ranges::max(lengths)) + 1;

  const at::Tensor buffer = at::zeros({share * size_}, at::kByte);
  char* bytes = static_cast<char*>(buffer.data_ptr());
  std::ranges::copy(text, bytes + rank_ * share);
  all_gather(buffer).wait();
  std::vector<std::string> texts(size_);
  for (int64_t rank = 0; rank < size_; ++rank) {
    texts[rank].assign(bytes + rank * share, static_cast<size_t>(lengths[rank]));
  }
  return texts;
}

std::vector<std::string> Group::together(const std::function<std::string()>& action) {
  std::string outcome;
  try {
    outcome = succeeded + action();
  } catch (const PeerError&) {
    throw;
  } catch (const Refusal& refusal) {
    outcome = refused + std::string(refusal.what());
  } catch (const std::exception& error) {
    outcome = failed + std::string(error.what());
  }
  std::vector<std::string> results = exchange(outcome);
  for (std::string& result : results) {
    const char status = result.front();
    result.erase(0, 1);
    if (status == refused) throw Refusal(result);
    if (status == failed) throw std::runtime_error(result);
  }
  return results;
}

std::string Group::from_first(const std::function<std::string()>& action) {
  return together([&] { return rank_ == 0 ? action() : std::string(); }).front();
}

}  // namespace xlaunch
