#include "runtime/snapshot/haul.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <exception>
#include <numeric>

#include "env/base/error.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {
namespace {

constexpr int64_t buffer_bytes = 16 << 20;
constexpr int64_t least_parcel_bytes = 64 << 10;

int64_t sum_of(const std::vector<int64_t>& counts) {
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

std::vector<int64_t> totals_of(const Consignments& consignments) {
  std::vector<int64_t> totals(consignments.size());
  for (size_t rank = 0; rank < totals.size(); ++rank) {
    for (const FileStretch& stretch : consignments[rank]) totals[rank] += stretch.bytes;
  }
  return totals;
}

// One direction of one round: so many bytes for each rank, from `begin` in its consignment on.
struct Round {
  Round(std::vector<int64_t> totals, int64_t first, int64_t parcel_bytes)
      : begin(first), counts(std::move(totals)) {
    for (int64_t& count : counts) count = std::clamp<int64_t>(count - begin, 0, parcel_bytes);
    buffer = at::empty({sum_of(counts)}, at::kByte);
  }

  // Calls move(file, offset, data, bytes) for each piece of the buffer.
  template <class Move>
  void for_each_piece(const Consignments& consignments, Move move) const {
    auto* data = static_cast<char*>(buffer.data_ptr());
    for (size_t rank = 0; rank < counts.size(); ++rank) {
      int64_t passed = 0;
      for (const auto& [file, offset, bytes] : consignments[rank]) {
        const int64_t from = std::max<int64_t>(begin - passed, 0);
        const int64_t to = std::min(begin + counts[rank] - passed, bytes);
        passed += bytes;
        if (from >= to) continue;
        move(*file, offset + from, data, to - from);
        data += to - from;
      }
    }
  }

  int64_t begin;
  std::vector<int64_t> counts;
  at::Tensor buffer;
};

}  // namespace

std::vector<std::string> deliver(Group& group, const std::vector<std::string>& texts) {
  std::vector<int64_t> lengths(texts.size());
  std::ranges::transform(texts, lengths.begin(), &std::string::size);
  const std::vector<int64_t> one_each(texts.size(), 1);
  const at::Tensor told = at::empty({group.size()}, at::kLong);
  group.all_to_all(told, one_each, at::tensor(lengths), one_each).wait();
  const std::vector expected(told.data_ptr<int64_t>(), told.data_ptr<int64_t>() + group.size());

  const at::Tensor sent = at::empty({sum_of(lengths)}, at::kByte);
  const at::Tensor arrived = at::empty({sum_of(expected)}, at::kByte);
  auto* to = static_cast<char*>(sent.data_ptr());
  for (const std::string& text : texts) to = std::ranges::copy(text, to).out;
  group.all_to_all(arrived, expected, sent, lengths).wait();
  std::vector<std::string> received;
  received.reserve(expected.size());
  const auto* from = static_cast<const char*>(arrived.const_data_ptr());
  for (const int64_t length : expected) {
    received.emplace_back(from, from + length);
    from += length;
  }
  return received;
}

void haul(Group& group, const Consignments& arriving, const Consignments& sent,
          const std::function<void()>& on_progress) {
  const std::vector<int64_t> incoming = totals_of(arriving);
  const std::vector<int64_t> outgoing = totals_of(sent);
  const auto partners = [&](const std::vector<int64_t>& totals) {
    return static_cast<double>(group.size() - std::ranges::count(totals, 0));
  };
  const std::vector<double> most =
      group.reduce_numbers({static_cast<double>(std::ranges::max(incoming)),
                            std::max({partners(incoming), partners(outgoing), 1.0})},
                           Reduction::max);
  const auto longest = static_cast<int64_t>(most[0]);
  if (longest == 0) return;
  const int64_t parcel = std::max(buffer_bytes / static_cast<int64_t>(most[1]), least_parcel_bytes);

  std::exception_ptr unread;
  std::exception_ptr unwritten;
  const auto attempt = [](std::exception_ptr& failure, const auto& action) {
    try {
      if (!failure) action();
    } catch (const std::runtime_error&) {
      failure = std::current_exception();
    }
  };
  for (int64_t begin = 0; begin < longest; begin += parcel) {
    const Round in(incoming, begin, parcel);
    const Round out(outgoing, begin, parcel);
    attempt(unread, [&] { out.for_each_piece(sent, std::mem_fn(&File::read_at)); });
    group.all_to_all(in.buffer, in.counts, out.buffer, out.counts).wait();
    attempt(unwritten, [&] { in.for_each_piece(arriving, std::mem_fn(&File::write_at)); });
    on_progress();
  }
  group.together([&] {
    if (unread) std::rethrow_exception(unread);
    return "";
  });
  if (unwritten) std::rethrow_exception(unwritten);
}

}  // namespace xlaunch
