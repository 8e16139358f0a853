#include "runtime/python/depot.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>

#include "env/base/error.h"
#include "runtime/comm/backend_transport.h"

namespace xlaunch {

namespace {

constexpr int question_tag = 0;
constexpr int answer_tag = 1;
// A piece leaves a GPU in parts of this size.
constexpr int64_t part_bytes = int64_t{64} << 20;
constexpr int64_t no_such_piece = -1;

}  // namespace

Depot::Depot(c10::intrusive_ptr<c10d::Backend> backend) : backend_(std::move(backend)) {
  if (!backend_) return;
  rank_ = backend_->getRank();
  size_ = backend_->getSize();
  std::thread([this] {
    for (;;) {
      try {
        serve_one();
      } catch (const std::exception&) {
        // The asker is gone. If that is a failure, this rank's script will meet it too.
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
      }
    }
  }).detach();
}

void Depot::put(const Key& key, at::Tensor piece) {
  const std::scoped_lock lock(mutex_);
  pieces_[key] = std::move(piece);
}

at::Tensor Depot::get(int64_t rank, const Key& key, at::ScalarType type) {
  at::Tensor bytes;
  if (ask(rank, Verb::get, key, &bytes) == no_such_piece) {
    refuse("rank {} has no part of this state; every rank must step and load its optimizer alike",
           rank);
  }
  return bytes.view(type);
}

bool Depot::meet(int64_t model, Seconds patience) {
  const auto start = std::chrono::steady_clock::now();
  while (ask(0, Verb::attend, {model}) == 0) {
    const Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited >= patience) return ask(0, Verb::withdraw, {model}) != 0;
    std::this_thread::sleep_for(std::max(waited / 8, Seconds(1e-4)));
  }
  return true;
}

void Depot::leave(int64_t model) {
  for (int64_t rank = 0; rank < size_; ++rank) {
    try {
      ask(rank, Verb::leave, {model});
    } catch (const PeerError&) {
      continue;  // That rank holds nothing any more.
    }
  }
}

void Depot::close() {
  has_closed_ = true;
  for (int64_t rank = 0; rank < size_; ++rank) {
    try {
      while (ask(rank, Verb::has_closed, {}) == 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      }
    } catch (const PeerError&) {
      continue;  // That rank will ask for nothing more.
    }
  }
}

int64_t Depot::ask(int64_t rank, Verb verb, const Key& key, at::Tensor* piece) {
  at::Tensor unwanted;
  if (rank == rank_) return answer(rank_, verb, key, piece != nullptr ? *piece : unwanted);
  const std::scoped_lock lock(asking_);
  return blaming_peers("asking another rank for its part of the model", [&] {
    send(rank, question_tag,
         at::tensor({rank_, static_cast<int64_t>(verb), key.model, key.shelf, key.tensor}));
    const at::Tensor reply = at::empty({1}, at::kLong);
    receive(rank, answer_tag, reply);
    const int64_t number = *reply.const_data_ptr<int64_t>();
    if (piece == nullptr || number == no_such_piece) return number;
    *piece = at::empty({number}, at::kByte);
    for (const at::Tensor& part : piece->split(part_bytes)) receive(rank, answer_tag, part);
    return number;
  });
}

int64_t Depot::answer(int64_t asker, Verb verb, const Key& key, at::Tensor& piece) {
  const std::scoped_lock lock(mutex_);
  switch (verb) {
    case Verb::get: {
      const auto found = pieces_.find(key);
      if (found == pieces_.end()) return no_such_piece;
      piece = found->second.view(at::kByte);
      return piece.numel();
    }
    case Verb::attend: {
      std::set<int64_t>& waiting = waiting_by_model_[key.model];
      if (!called_.contains(asker)) waiting.insert(asker);
      if (std::ssize(waiting) == size_) called_ = std::exchange(waiting, {});
      return static_cast<int64_t>(called_.erase(asker));
    }
    case Verb::withdraw:
      waiting_by_model_[key.model].erase(asker);
      return static_cast<int64_t>(called_.erase(asker));
    case Verb::leave:
      if (++leavers_by_model_[key.model] == size_) {
        std::erase_if(pieces_, [&](const auto& entry) { return entry.first.model == key.model; });
      }
      return 0;
    case Verb::has_closed: break;
  }
  return has_closed_ ? 1 : 0;
}

void Depot::serve_one() {
  std::vector<at::Tensor> question{at::empty({5}, at::kLong)};
  backend_->recvAnysource(question, question_tag)->wait();
  const int64_t* asked = question[0].const_data_ptr<int64_t>();
  const int64_t asker = asked[0];
  at::Tensor piece;
  const int64_t number =
      answer(asker, static_cast<Verb>(asked[1]), {asked[2], asked[3], asked[4]}, piece);
  send(asker, answer_tag, at::tensor({number}));
  if (!piece.defined()) return;
  // The script's stream may hold a collective that waits for the asker, so this thread takes
  // another.
  if (!piece.is_cpu()) {
    const c10::impl::VirtualGuardImpl devices(piece.device().type());
    devices.exchangeStream(
        devices.getStreamFromGlobalPool(piece.device(), /*isHighPriority=*/true));
  }
  for (const at::Tensor& part : piece.split(part_bytes)) send(asker, answer_tag, part.cpu());
}

void Depot::send(int64_t rank, int tag, const at::Tensor& tensor) {
  std::vector<at::Tensor> tensors{tensor};
  backend_->send(tensors, static_cast<int>(rank), tag)->wait();
}

void Depot::receive(int64_t rank, int tag, const at::Tensor& tensor) {
  std::vector<at::Tensor> tensors{tensor};
  backend_->recv(tensors, static_cast<int>(rank), tag)->wait();
}

}  // namespace xlaunch
