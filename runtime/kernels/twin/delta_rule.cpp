// The delta rule, a chunk of tokens at a time. In a chunk that starts from the state S, let the
// rows of Q, K and V be its tokens, b their strengths, D[i, j] the decay from token j to token i,
// e the decay from the chunk's start to each token, and f that from each token to its end. Then
//
//   U = inverse(I + b * below_diagonal(K K' * D)) (b * (V - e * K S))     what each token writes
//   output = e * Q S + (Q K' * D) U
//   next S = e[last] * S + (f * K)' U
//
// Only the states depend on one another. All else is computed for a whole slab at once.
#include "runtime/kernels/twin/delta_rule.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "runtime/kernels/transfer.h"
#include "runtime/kernels/twin/delta_slabs.h"
#include "runtime/kernels/twin/operators.h"

namespace xlaunch::kernels::twin {
namespace {

at::Tensor row_dots(const at::Tensor& a, const at::Tensor& b) {
  return (a * b).sum(-1, /*keepdim=*/true);
}

// Adds scale * a b to `sum`, which is contiguous. All three have the same leading dimensions.
void add_products(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b,
                  double scale = 1) {
  sum.flatten(0, -3).baddbmm_(a.flatten(0, -3), b.flatten(0, -3), 1, scale);
}

// A slab's queries or keys at one length, with a copy for each value head.
class UnitHeads {
 public:
  UnitHeads(const Slab& slab, at::Tensor columns, const DeltaRule& rule, double length)
      : slab_(slab),
        columns_(std::move(columns)),
        copies_(rule.value_heads / rule.key_heads),
        length_(length),
        unit_(slab.read(columns_, rule.key_heads)),
        factor_(row_dots(unit_, unit_).add_(DeltaRule::length_epsilon).rsqrt_()) {
    unit_.mul_(factor_);
  }

  at::Tensor values() const {
    return (unit_ * length_).unsqueeze(3).expand({-1, -1, -1, copies_, -1, -1}).flatten(2, 3);
  }

  // Replaces the columns that it was read from by their gradient.
  void write_grad(const at::Tensor& d_values) const {
    const at::Tensor sum = d_values.unflatten(2, {-1, copies_}).sum(3);
    slab_.write(sum.addcmul_(unit_, row_dots(sum, unit_), -1).mul_(factor_ * length_), columns_);
  }

 private:
  const Slab& slab_;
  at::Tensor columns_;
  int64_t copies_;
  double length_;
  at::Tensor unit_;
  at::Tensor factor_;
};

// A slab's chunks. Tensors are fp32 [steps, documents, value_heads, rows, columns], and a state
// lacks the first dimension.
class SlabChunks {
 public:
  // `state` is what the slab before left. It is read only if this one continues that.
  SlabChunks(const Slab& slab, const at::Tensor& qkv, const at::Tensor& gates,
             const DeltaRule& rule, const at::Tensor& state)
      : slab_(slab),
        heads_(rule.value_heads),
        queries_(slab, qkv.narrow(1, 0, rule.key_width()), rule,
                 1 / std::sqrt(static_cast<double>(rule.key_dim))),
        keys_(slab, qkv.narrow(1, rule.key_width(), rule.key_width()), rule, 1),
        values_(qkv.slice(1, 2 * rule.key_width())),
        k_(keys_.values()),
        b_(slab.read(gates.narrow(1, 0, heads_), heads_).exp_()) {
    // Each exponent is a sum of its own. A difference of running sums would lose its digits.
    const at::Tensor logs = slab.read(gates.narrow(1, heads_, heads_), heads_);
    d_ = logs.expand({-1, -1, -1, -1, Slab::chunk}).tril(-1).cumsum(3).exp_().tril_();
    e_ = logs.cumsum(3).exp_();
    f_ = d_.narrow(3, Slab::chunk - 1, 1).mT();
    overlaps_ = k_.matmul(k_.mT()).mul_(d_).tril_(-1);
    inverse_ = at::linalg_solve_triangular(overlaps_ * b_, at::eye(Slab::chunk, k_.options()),
                                           /*upper=*/false, /*left=*/true, /*unitriangular=*/true);
    erasing_ = k_ * (b_ * e_);
    fading_keys_ = k_ * f_;
    // The difference comes first. The inverse would magnify its two terms, and so their rounding.
    const at::Tensor surprises = slab.read(values_, heads_).mul_(b_);
    u_ = surprises.new_zeros(surprises.sizes());

    states_ = k_.new_zeros({slab.steps + 1, slab.documents, heads_, rule.key_dim, rule.value_dim});
    if (slab.continues) states_[0].copy_(state.narrow(0, 0, slab.documents));
    for (int64_t step = 0; step < slab.steps; ++step) {
      add_products(surprises[step], erasing_[step], states_[step], -1);
      add_products(u_[step], inverse_[step], surprises[step]);
      add_products(states_[step + 1].addcmul_(states_[step], whole_decays()[step]),
                   fading_keys_[step].mT(), u_[step]);
    }
  }

  at::Tensor last_state() const { return states_[slab_.steps].clone(); }

  void write_output(const at::Tensor& y) const {
    const at::Tensor q = queries_.values();
    const at::Tensor output = q.matmul(first_states()).mul_(e_);
    add_products(output, q.matmul(k_.mT()).mul_(d_), u_);
    slab_.write(output, y);
  }

  // Writes the gradients of this slab's rows. `d_last` is that of the last states of the documents
  // that go on, or undefined. Returns that of the first states.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& d_last,
                      const at::Tensor& d_gates) const {
    const at::Tensor q = queries_.values();
    const at::Tensor d_output = slab_.read(dy, heads_);
    const at::Tensor scores = q.matmul(k_.mT());
    const at::Tensor du = (scores * d_).mT().matmul(d_output);
    const at::Tensor d_states = states_.new_zeros(states_.sizes());
    add_products(d_states.narrow(0, 0, slab_.steps), (q * e_).mT(), d_output);
    if (d_last.defined()) d_states[slab_.steps].narrow(0, 0, d_last.size(0)).copy_(d_last);
    const at::Tensor dv = du.new_zeros(du.sizes());
    for (int64_t step = slab_.steps - 1; step >= 0; --step) {
      add_products(du[step], fading_keys_[step], d_states[step + 1]);
      add_products(dv[step], inverse_[step].mT(), du[step]);
      add_products(d_states[step].addcmul_(d_states[step + 1], whole_decays()[step]),
                   erasing_[step].mT(), dv[step], -1);
    }
    const at::Tensor d_next = d_states.slice(0, 1);

    slab_.write(row_dots(dv, u_), d_gates.narrow(1, 0, heads_));
    slab_.write(dv.mul_(b_), values_);

    const at::Tensor d_scores = d_output.matmul(u_.mT()).mul_(d_);
    const at::Tensor d_overlaps = dv.matmul(u_.mT()).neg_();
    const at::Tensor dq = d_output.matmul(first_states().mT()).mul_(e_);
    const at::Tensor dk = dv.matmul(first_states().mT()).mul_(-e_);
    const at::Tensor d_fading = u_.matmul(d_next.mT()).mul_(f_);

    // A token's decay acts on every path that passes it: from an earlier token or the first state,
    // to itself, a later token or the next state.
    const at::Tensor paths = (d_scores * scores).addcmul_(d_overlaps, overlaps_);
    paths.select(3, Slab::chunk - 1).add_(row_dots(d_fading, k_).squeeze(4));
    const at::Tensor from_state = row_dots(dq, q).add_(row_dots(dk, k_));
    from_state.narrow(3, Slab::chunk - 1, 1)
        .addcmul_((d_next * first_states()).sum({3, 4}, /*keepdim=*/true), whole_decays());
    const auto with_later = [](const at::Tensor& x) { return x.flip(3).cumsum(3).flip(3); };
    slab_.write(with_later(paths).tril_(-1).sum(4, /*keepdim=*/true).add_(with_later(from_state)),
                d_gates.narrow(1, heads_, heads_));

    d_overlaps.mul_(d_).tril_(-1);
    add_products(dq, d_scores, k_);
    add_products(dk.add_(d_fading), d_scores.mT(), q);
    add_products(dk, d_overlaps + d_overlaps.mT(), k_);
    queries_.write_grad(dq);
    keys_.write_grad(dk);
    return d_states[0].clone();
  }

 private:
  at::Tensor first_states() const { return states_.narrow(0, 0, slab_.steps); }
  at::Tensor whole_decays() const { return e_.narrow(3, Slab::chunk - 1, 1); }

  const Slab& slab_;
  int64_t heads_;
  UnitHeads queries_;
  UnitHeads keys_;
  at::Tensor values_;  // their columns of qkv
  // As in the equations above.
  at::Tensor k_;
  at::Tensor b_;
  at::Tensor d_;
  at::Tensor e_;
  at::Tensor f_;
  at::Tensor u_;
  at::Tensor overlaps_;  // below_diagonal(K K' * D)
  at::Tensor inverse_;
  at::Tensor erasing_;      // b * e * K
  at::Tensor fading_keys_;  // f * K
  at::Tensor states_;       // before each step, and after the last
};

// Some documents of one token each, by the rule's own equations. A chunk would pad each to 64.
void advance_by_one(const at::Tensor& qkv, const at::Tensor& gates, const DeltaRule& rule,
                    const at::Tensor& places, const at::Tensor& y) {
  const int64_t heads = rule.value_heads;
  // All of these are fp32 [documents, value_heads, 1, columns].
  const auto by_head = [](const at::Tensor& x, int64_t count) {
    return x.to(at::kFloat).unflatten(1, {count, 1, -1});
  };
  const auto unit = [&](int64_t first) {
    const at::Tensor x = by_head(qkv.narrow(1, first, rule.key_width()), rule.key_heads);
    return (x * row_dots(x, x).add_(DeltaRule::length_epsilon).rsqrt_())
        .expand({-1, -1, heads / rule.key_heads, -1})
        .flatten(1, 2)
        .unsqueeze(2);
  };
  const at::Tensor keys = unit(rule.key_width());
  const at::Tensor values = by_head(qkv.slice(1, 2 * rule.key_width()), heads);
  const at::Tensor factors = gates.exp();

  const at::Tensor states =
      rule.states.index_select(0, places).mul_(by_head(factors.slice(1, heads), heads));
  states.addcmul_(keys.mT(),
                  values.sub(keys.matmul(states)).mul_(by_head(factors.slice(1, 0, heads), heads)));
  rule.states.index_copy_(0, places, states);
  y.copy_(unit(0).matmul(states).flatten(1).div_(std::sqrt(static_cast<double>(rule.key_dim))));
}

// A slab whose documents go on from kept states.
struct KeptSlab {
  Slab slab;
  at::Tensor places;  // of those states
};

// Of the documents from `first` on, whose tokens it numbers from 0.
std::vector<KeptSlab> cut_kept_documents(const DeltaRule& rule, int64_t first) {
  std::vector<int64_t> offsets{0};
  std::vector<int64_t> owners;
  for (int64_t document = first; document + 1 < std::ssize(rule.offsets); ++document) {
    offsets.push_back(rule.offsets[document + 1] - rule.offsets[first]);
    owners.resize(offsets.back(), document);
  }
  const c10::Device device = rule.places.device();
  const at::Tensor place_of_token =
      rule.places.index_select(0, send(at::tensor(owners, at::kLong), device)).unsqueeze(1);
  std::vector<KeptSlab> all;
  for (Slab& slab : cut_into_slabs(offsets, device)) {
    slab.continues = true;
    // Each document of a slab has a token in its first slot.
    all.push_back({slab, slab.read(place_of_token, 1)[0].select(2, 0).flatten().to(at::kLong)});
  }
  return all;
}

void advance_kept_states(const at::Tensor& qkv, const at::Tensor& gates, const DeltaRule& rule,
                         const at::Tensor& y) {
  constexpr int64_t most_at_once = 64;
  const int64_t documents = std::ssize(rule.offsets) - 1;
  int64_t singles = 0;
  while (singles < documents && rule.offsets[singles + 1] == singles + 1) ++singles;
  for (int64_t first = 0; first < singles; first += most_at_once) {
    const auto piece = [&](const at::Tensor& x) {
      return x.slice(0, first, std::min(first + most_at_once, singles));
    };
    advance_by_one(piece(qkv), piece(gates), rule, piece(rule.places), piece(y));
  }
  if (singles == documents) return;

  for (const auto& [slab, places] : cut_kept_documents(rule, singles)) {
    const SlabChunks chunks(slab, qkv.slice(0, singles), gates.slice(0, singles), rule,
                            rule.states.index_select(0, places));
    chunks.write_output(y.slice(0, singles));
    rule.states.index_copy_(0, places, chunks.last_state());
  }
}

void differentiate_kept_states(const at::Tensor& dy, const at::Tensor& qkv, const at::Tensor& gates,
                               const DeltaRule& rule, const at::Tensor& d_gates) {
  const std::vector<KeptSlab> slabs = cut_kept_documents(rule, 0);
  const at::Tensor states = rule.states.clone();
  std::vector<at::Tensor> starts;
  for (const auto& [slab, places] : slabs) {
    starts.push_back(states.index_select(0, places));
    if (starts.size() == slabs.size()) break;
    states.index_copy_(0, places, SlabChunks(slab, qkv, gates, rule, starts.back()).last_state());
  }
  for (const auto& [slab, places] : std::views::reverse(slabs)) {
    const SlabChunks chunks(slab, qkv, gates, rule, starts.back());
    rule.state_grads.index_copy_(
        0, places, chunks.backward(dy, rule.state_grads.index_select(0, places), d_gates));
    starts.pop_back();
  }
}

}  // namespace

at::Tensor delta_rule(const at::Tensor& qkv, const at::Tensor& gates, const DeltaRule& rule) {
  at::Tensor y = at::empty({qkv.size(0), rule.value_width()}, qkv.options());
  if (rule.states.defined()) {
    advance_kept_states(qkv, gates, rule, y);
    return y;
  }
  at::Tensor state;
  for (const Slab& slab : cut_into_slabs(rule.offsets, qkv.device())) {
    const SlabChunks chunks(slab, qkv, gates, rule, state);
    chunks.write_output(y);
    state = chunks.last_state();
  }
  return y;
}

at::Tensor delta_rule_backward(const at::Tensor& dy, const at::Tensor& qkv, const at::Tensor& gates,
                               const DeltaRule& rule) {
  at::Tensor d_gates = at::empty(gates.sizes(), gates.options());
  if (rule.states.defined()) {
    differentiate_kept_states(dy, qkv, gates, rule, d_gates);
    return d_gates;
  }
  const std::vector<Slab> slabs = cut_into_slabs(rule.offsets, qkv.device());
  std::vector<at::Tensor> states(slabs.size());
  for (size_t i = 1; i < slabs.size(); ++i) {
    if (!slabs[i].continues) continue;
    states[i] = SlabChunks(slabs[i - 1], qkv, gates, rule, states[i - 1]).last_state();
  }
  at::Tensor d_state;
  for (const auto& slab : std::views::reverse(slabs)) {
    d_state = SlabChunks(slab, qkv, gates, rule, states.back()).backward(dy, d_state, d_gates);
    if (!slab.continues) d_state.reset();
    states.pop_back();
  }
  return d_gates;
}

}  // namespace xlaunch::kernels::twin
