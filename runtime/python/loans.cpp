#include "runtime/python/loans.h"

#include <algorithm>
#include <vector>

#include "runtime/python/paged_tensor.h"

namespace xlaunch {

at::Tensor Loans::lend(int64_t tensor, c10::Device device, bool pinned,
                       const std::function<at::Tensor()>& fetch) {
  std::erase_if(loans_, [&](const auto& entry) {
    return entry.first.first != tensor && !entry.second.is_pinned && !entry.second.is_in_use();
  });
  // A script that writes to every tensor in turn must not fill the device with them.
  std::vector<int64_t> idle;
  for (const auto& [key, loan] : loans_) {
    if (key.first != tensor && !key.second && loan.is_written() &&
        loan.whole.storage().use_count() == 1) {
      idle.push_back(key.first);
    }
  }
  for (const int64_t other : idle) overwrite(other, paged_copy(written(other)));
  if (const at::Tensor newer = written(tensor); newer.defined() && newer.device() != device) {
    overwrite(tensor, newer.to(device));
  }
  auto found = loans_.find({tensor, device.is_cpu()});
  if (found == loans_.end()) {
    const at::Tensor whole = fetch();
    found = loans_.emplace(std::pair(tensor, device.is_cpu()), Loan{whole, whole._version()}).first;
  }
  found->second.is_pinned |= pinned;
  return found->second.whole.detach();
}

void Loans::overwrite(int64_t tensor, at::Tensor whole) {
  const bool on_host = whole.is_cpu();
  forget(tensor);
  loans_[{tensor, on_host}] = {std::move(whole)};
}

at::Tensor Loans::written(int64_t tensor) const {
  for (const bool on_host : {false, true}) {
    const auto found = loans_.find({tensor, on_host});
    if (found != loans_.end() && found->second.is_written()) return found->second.whole;
  }
  return {};
}

bool Loans::has_written() const {
  return std::ranges::any_of(loans_, [](const auto& entry) { return entry.second.is_written(); });
}

void Loans::settle(const std::function<void(int64_t, const at::Tensor&)>& adopt) {
  for (auto& [key, loan] : loans_) {
    if (!loan.is_written()) continue;
    adopt(key.first, loan.whole);
    loan.clean_version = loan.whole._version();
  }
}

void Loans::forget(int64_t tensor) {
  for (const bool on_host : {false, true}) loans_.erase({tensor, on_host});
}

void Loans::forget_unused() {
  std::erase_if(loans_, [](const auto& entry) { return !entry.second.is_in_use(); });
}

}  // namespace xlaunch
