#include "runtime/blocks/head.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <utility>

#include "runtime/blocks/prefixes/bundle.h"
#include "runtime/blocks/teaching.h"
#include "runtime/blocks/token_notes.h"
#include "runtime/kernels/distributions.h"
#include "runtime/kernels/rows.h"
#include "runtime/tensors/slice.h"

namespace xlaunch {

namespace {

// As columns of this rank's logits. Another rank's word is none of them, nor of the padding.
at::Tensor own_targets(const Logits& logits, const at::Tensor& targets) {
  if (logits.axis().size == 1) return targets;
  const at::Tensor columns = targets.sub(logits.first_word());
  return columns.masked_fill(columns.ge(logits.words()), -1);
}

// [ranks, numbers, rows], from each rank's [numbers, rows].
at::Tensor of_all_ranks(const TensorAxis& axis, const at::Tensor& own) {
  if (axis.size == 1) return own.unsqueeze(0);
  at::Tensor all = own.new_zeros({axis.size, own.size(0), own.size(1)});
  all[axis.rank].copy_(own);
  axis.sum(all);
  return all;
}

// fp32 [2, rows]: each row's logsumexp and target logit, over the whole vocabulary.
at::Tensor whole_statistics(const TensorAxis& axis, const at::Tensor& values,
                            const at::Tensor& targets) {
  at::Tensor own = kernels::logit_statistics(values, targets);
  if (axis.size == 1) return own;
  const at::Tensor all = of_all_ranks(axis, own);
  return at::stack({all.select(1, 0).logsumexp(0), all.select(1, 1).sum(0)});
}

// Some targets with their logits. Given `weights`, both ways to score them leave the gradient of
// the weighted scores in place of the logits.
class Scoring {
 public:
  Scoring(const Logits& logits, const at::Tensor& tokens, const at::Tensor& targets,
          const at::Tensor& values = {})
      : logits_(logits),
        chunk_(logits.of(tokens, values)),
        targets_(targets),
        statistics_(whole_statistics(logits.axis(), chunk_.values, targets)) {}

  const Logits::Chunk& chunk() const { return chunk_; }

  // fp32 [3, rows], in the order of TokenNotes.
  at::Tensor notes() const {
    const at::Tensor own = kernels::logit_notes(chunk_.values, logits_.words(), statistics_[0]);
    const at::Tensor words = own.new_full({1, own.size(1)}, logits_.words());
    const at::Tensor all = of_all_ranks(logits_.axis(), at::cat({own, words}));
    const at::Tensor sums = all.sum(0);
    return at::stack({sums[0], sums[1].div(sums[3]),
                      statistics_[1].ge(all.select(1, 2).amax(0)).to(at::kFloat)});
  }

  at::Tensor log_probs(const at::Tensor& weights) const {
    // The kernels differentiate the cross-entropy, which is the negated log-probability.
    if (weights.defined() && logits_.cap() != 0) {
      kernels::replace_capped_logits_by_grad(chunk_.values, targets_, statistics_[0], weights.neg(),
                                             logits_.cap());
    } else if (weights.defined()) {
      kernels::replace_logits_by_grad(chunk_.values, targets_, statistics_[0], weights.neg());
    }
    return statistics_[1].sub(statistics_[0]);
  }

  at::Tensor divergences(const Teaching& teaching, const at::Tensor& weights) const {
    const Scoring teacher(*teaching.logits, chunk_.tokens, targets_);
    const kernels::LogitPair pair{chunk_.values,  teacher.chunk_.values,  logits_.words(),
                                  statistics_[0], teacher.statistics_[0], teaching.beta};
    const at::Tensor parts = kernels::mixture_divergences(pair);
    logits_.axis().sum(parts);
    if (weights.defined()) {
      kernels::replace_logits_by_divergence_grad(pair, parts[1], weights, logits_.cap());
    }
    return parts[0].mul(pair.teacher_weight()).add_(parts[1], pair.student_weight());
  }

 private:
  const Logits& logits_;
  Logits::Chunk chunk_;
  at::Tensor targets_;
  at::Tensor statistics_;
};

}  // namespace

at::Tensor Head::operator()(const at::Tensor& x, const TokenBatch& batch, const at::Tensor& weights,
                            std::vector<at::Tensor>& kept) const {
  const bool learns = weights.defined();
  const bool takes_notes = batch.notes && !batch.notes->entropies.defined();
  const Logits logits(table_, x, batch, learns);
  const DistinctTargets distinct(batch);
  const at::Tensor predictors = distinct.pick(batch.predictors);
  const at::Tensor targets = own_targets(logits, distinct.pick(batch.targets));
  const at::Tensor slopes = learns ? distinct.sum(weights) : at::Tensor();
  const int64_t count = targets.numel();
  const at::Tensor scores = x.new_empty({count}, x.options().dtype(at::kFloat));
  const at::Tensor notes = takes_notes ? scores.new_empty({3, count}) : at::Tensor();

  // Scoring ends with the chunks that learning begins with.
  const int64_t chunk_tokens = head_chunk_tokens(/*is_gpu=*/!x.is_cpu());
  const int64_t chunks = divide_up(count, chunk_tokens);
  kept.resize(chunks);
  for (int64_t turn = 0; turn < chunks; ++turn) {
    const int64_t chunk = learns ? turn : chunks - 1 - turn;
    const auto of_chunk = [&](const at::Tensor& all) {
      return all.slice(-1, cut(count, chunk, chunks), cut(count, chunk + 1, chunks));
    };
    const Scoring scoring(logits, of_chunk(predictors), of_chunk(targets),
                          std::exchange(kept[chunk], {}));
    if (takes_notes) of_chunk(notes).copy_(scoring.notes());
    const at::Tensor own_slopes = learns ? of_chunk(slopes) : at::Tensor();
    of_chunk(scores).copy_(batch.teaching ? scoring.divergences(*batch.teaching, own_slopes)
                                          : scoring.log_probs(own_slopes));
    if (learns) logits.take_back(scoring.chunk());
    if (!learns && (chunk == 0 || chunk * chunk_tokens < batch.kept_logits)) {
      kept[chunk] = scoring.chunk().values;
    }
  }
  if (takes_notes) {
    *batch.notes = {distinct.repeat(notes[0]), distinct.repeat(notes[1]),
                    distinct.repeat(notes[2])};
  }
  if (learns) logits.finish();
  return distinct.repeat(scores);
}

}  // namespace xlaunch
