// Causal attention from small matrix products, in memory that grows with one document's length.
#include <cmath>
#include <limits>
#include <optional>

#include "runtime/kernels/cpu/threads.h"

#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/attention.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/attention_group-inl.h"
#include "runtime/kernels/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {
namespace {

// Blocks of queries are whole tiles high, and blocks of keys whole panels wide.
constexpr int64_t forward_queries = 24;
constexpr int64_t forward_keys = 256;
constexpr int64_t backward_queries = 48;
constexpr int64_t backward_keys = 128;
// A long document's keys and their gradients outgrow the L2 cache, so several blocks of queries
// take turns on each span of them. No sum changes its order by that.
constexpr int64_t blocks_at_once = 8;
constexpr int64_t span_keys = 2 * backward_keys;

// A head's rows are short and far apart, so the processor does not fetch them ahead by itself.
using Prefetches = std::array<Prefetch, 4>;

// A prefetch of up to `count` rows of `head`, from row `first` of the group's document.
template <class T>
Prefetch prefetch_rows(const Group& group, View<T> head, int64_t first, int64_t count) {
  if (first >= group.length) return {};
  return head.from(first, 0).prefetch(std::min(count, group.length - first), group.call.head_dim);
}

template <class T>
void clear_idle_rows(const Group& group, View<T> head) {
  for (int64_t query = 0; query < group.first_query; ++query) {
    for_each_vector(group.call.head_dim, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      store(splat(0), head.row(query) + i, extent);
    });
  }
}

struct Workspace {
  struct OfBlock {
    Scratch queries, query_panels, grads, grad_panels, d_queries;
  };

  Scratch keys, transposed_keys, values, queries;
  Scratch scores, weights, d_scores, d_score_rows, d_score_columns;
  Scratch sums, d_keys, d_values;
  std::array<OfBlock, blocks_at_once> blocks;
};

Workspace& workspace() {
  thread_local Workspace space;
  return space;
}

// Turns a query's scores into `count` weights that are not yet normalised, and returns their sum.
// The scores and the weights both begin at key number `key`.
template <class Op>
float weigh(const Group& group, int64_t head, int64_t query, int64_t key, float* scores,
            int64_t count, Op* weights) {
  const int64_t seen = Group::end_key(query) - key;
  group.bias(head, query, key, seen, scores);
  const float most = maximum(scores, seen) * group.scale;
  const float* factors = group.dropout_factors(head, query, key, seen);
  const float total = exponentiate(scores, seen, group.scale, most, factors, weights, count);
  group.logsumexp(head, query) = most + std::log(total);
  return total;
}

// A few queries at a time meet all their keys, so each softmax is taken whole.
template <class T>
void forward(const Group& group) {
  using Op = Operand<T>;
  Workspace& space = workspace();
  const int64_t width = group.call.head_dim;
  const T* qkv = static_cast<const T*>(group.call.qkv.data);
  const auto keys =
      pack_transposed<Op>(group.keys(qkv), width, group.length, space.transposed_keys);
  const auto values = pack<Op>(group.values(qkv), group.length, width, space.values);
  const auto scores = reserve_rows(space.scores, forward_queries, group.length);
  const auto weights = reserve_rows<Op>(space.weights, forward_queries, group.length);
  const auto sums = reserve_rows(space.sums, forward_queries, width);
  const Left<Op> left_weights{weights.data, weights.stride, step_depth<Op>};
  std::array<float, forward_queries> totals{};

  for (int64_t head = group.first_head; head < group.end_head; ++head) {
    const View<T> output = group.output(static_cast<T*>(group.call.output), head);
    clear_idle_rows(group, output);
    // Any weight that follows from this is 0.
    std::fill_n(&group.logsumexp(head, 0), group.first_query, std::numeric_limits<float>::max());
    for (int64_t first = group.first_query; first < group.length; first += forward_queries) {
      const int64_t rows = std::min(forward_queries, group.length - first);
      const int64_t skipped = group.begin_key(first) / panel_width * panel_width;
      const int64_t seen = Group::end_key(first + rows - 1) - skipped;
      const View<const T> queries = group.queries(qkv, head).from(first, 0);
      Prefetches ahead{prefetch_rows(group, output, first, rows),
                       prefetch_rows(group, group.queries(qkv, head), first + rows, rows)};
      multiply_block(as_left<Op>(queries, rows, width, space.queries), keys.from(0, skipped),
                     {rows, seen, width}, scores, false, std::span(ahead));
      for (int64_t r = 0; r < rows; ++r) {
        totals[r] = weigh(group, head, first + r, skipped, scores.row(r), seen, weights.row(r));
      }
      for (int64_t key = 0; key < seen; key += forward_keys) {
        multiply_block(left_weights.from(0, key), values.from(skipped + key, 0),
                       {rows, width, std::min(forward_keys, seen - key)}, sums, key > 0,
                       std::span(ahead));
      }
      for (int64_t r = 0; r < rows; ++r) {
        store_row(sums.row(r), 1 / totals[r], width, output.row(first + r));
      }
    }
  }
}

// Recomputes the weights a block of queries and keys at a time, from the saved logsumexp.
template <class T>
class Backward {
 public:
  Backward(const Group& group, const T* dy, T* d_qkv)
      : group_(group), qkv_(static_cast<const T*>(group.call.qkv.data)), dy_(dy), d_qkv_(d_qkv) {}

  void run() {
    if (group_.writes_keys) {
      std::fill_n(d_keys_.data, covered_ * d_keys_.stride, 0.0F);
      std::fill_n(d_values_.data, covered_ * d_values_.stride, 0.0F);
    }
    const int64_t too_early = std::max<int64_t>(first_key_ - group_.first_query, 0);
    const int64_t first_query =
        group_.first_query + too_early / backward_queries * backward_queries;
    for (int64_t head = group_.first_head; head < group_.end_head; ++head) {
      if (group_.writes_queries) clear_idle_rows(group_, group_.queries(d_qkv_, head));
      for (int64_t first = first_query; sees_keys(first);) first = take_blocks(head, first);
    }
    if (!group_.writes_keys) return;
    for (int64_t i = 0; i < covered_; ++i) {
      store_row(d_keys_.row(i), group_.scale, width_, group_.keys(d_qkv_).row(first_key_ + i));
      store_row(d_values_.row(i), 1, width_, group_.values(d_qkv_).row(first_key_ + i));
    }
  }

 private:
  using Op = Operand<T>;

  // Some neighbouring queries of one head, in the forms that the products read.
  struct Block {
    int64_t head, first, rows;
    // The covered keys that any of them sees, from the start of a block of keys.
    int64_t skipped, seen;
    Left<Op> left_queries, left_grads;
    Panels<Op> right_queries, right_grads;
    View<float> d_queries;
    std::array<float, backward_queries> expected;
  };

  bool sees_keys(int64_t query) const {
    return query < group_.length && group_.begin_key(query) < first_key_ + covered_;
  }

  // Returns the query that follows them.
  int64_t take_blocks(int64_t head, int64_t first) {
    // Keys that fit the cache gain nothing, and single blocks hide the wait for the next one's
    // rows.
    const int64_t most = covered_ > 4 * span_keys ? blocks_at_once : 1;
    std::array<std::optional<Block>, blocks_at_once> room;
    int64_t count = 0;
    for (; count < most && sees_keys(first); ++count, first += backward_queries) {
      room[count] = prepare(head, first, space_.blocks[count]);
    }
    const auto blocks = std::span(room).first(count);
    for (int64_t span = blocks.front()->skipped; span < blocks.back()->seen; span += span_keys) {
      for (const std::optional<Block>& block : blocks) {
        const int64_t end = std::min(span + span_keys, block->seen);
        for (int64_t i = std::max(span, block->skipped); i < end; i += backward_keys) {
          meet(*block, i);
        }
      }
    }
    if (!group_.writes_queries) return first;
    for (const std::optional<Block>& block : blocks) {
      const View<T> d_queries = group_.queries(d_qkv_, head).from(block->first, 0);
      for (int64_t r = 0; r < block->rows; ++r) {
        store_row(block->d_queries.row(r), group_.scale, width_, d_queries.row(r));
      }
    }
    return first;
  }

  Block prepare(int64_t head, int64_t first, Workspace::OfBlock& space) {
    const int64_t rows = std::min(backward_queries, group_.length - first);
    const View<const T> queries = group_.queries(qkv_, head).from(first, 0);
    const View<const T> grads = group_.output(dy_, head).from(first, 0);
    const int64_t unseen = std::max<int64_t>(group_.begin_key(first) - first_key_, 0);
    Block block{.head = head,
                .first = first,
                .rows = rows,
                .skipped = unseen / backward_keys * backward_keys,
                .seen = std::min(covered_, Group::end_key(first + rows - 1) - first_key_),
                .left_queries = as_left<Op>(queries, rows, width_, space.queries),
                .left_grads = as_left<Op>(grads, rows, width_, space.grads),
                .right_queries = pack<Op>(queries, rows, width_, space.query_panels),
                .right_grads = pack<Op>(grads, rows, width_, space.grad_panels),
                .d_queries = reserve_rows(space.d_queries, backward_queries, width_)};
    const auto output = group_.output(static_cast<const T*>(group_.call.output), head);
    for (int64_t r = 0; r < rows; ++r) block.expected[r] = dot(grads.row(r), output.row(first + r));
    ahead_ = {prefetch_rows(group_, group_.queries(d_qkv_, head), first, rows),
              prefetch_rows(group_, group_.queries(qkv_, head), first + rows, rows),
              prefetch_rows(group_, group_.output(dy_, head), first + rows, rows),
              prefetch_rows(group_, output, first + rows, rows)};
    return block;
  }

  // With the block of covered keys that begins at `i`.
  void meet(const Block& block, int64_t i) {
    const int64_t rows = block.rows;
    const int64_t count = std::min(backward_keys, block.seen - i);
    const Shape shape{rows, count, width_};
    multiply(block.left_queries, transposed_keys_.from(0, i), shape, scores_, false);
    multiply(block.left_grads, transposed_values_.from(0, i), shape, d_scores_, false);
    for (int64_t r = 0; r < rows; ++r) {
      differentiate(block.head, block.first + r, first_key_ + i, count, block.expected[r],
                    scores_.row(r), d_scores_.row(r));
    }
    if (group_.writes_queries) {
      multiply(as_left<Op>(d_scores_, rows, count, space_.d_score_rows), keys_.from(i, 0),
               {rows, width_, count}, block.d_queries, i > block.skipped);
    }
    if (group_.writes_keys) {
      add_transposed(d_scores_, block.right_queries, {count, width_, rows}, d_keys_.from(i, 0));
      add_transposed(scores_, block.right_grads, {count, width_, rows}, d_values_.from(i, 0));
    }
  }

  float dot(const T* a, const T* b) const {
    Vector sum = hn::Zero(floats);
    for_each_vector(width_, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      sum = hn::MulAdd(load(a + i, extent), load(b + i, extent), sum);
    });
    return sum_of_lanes(sum);
  }

  // For `count` keys from `key` on, turns a query's scores into its weights, and the gradients of
  // its weights into those of its scaled scores. `expected` is those gradients' weighted mean.
  HWY_INLINE void differentiate(int64_t head, int64_t query, int64_t key, int64_t count,
                                float expected, float* scores, float* grads) const {
    const int64_t seen = std::clamp<int64_t>(Group::end_key(query) - key, 0, count);
    group_.bias(head, query, key, seen, scores);
    const Vector scale = splat(group_.scale);
    const Vector logsumexp = splat(group_.logsumexp(head, query));
    const float* factors = group_.dropout_factors(head, query, key, seen);
    const float cap = group_.cap();
    for_each_vector(seen, [&](int64_t i, auto extent) XLAUNCH_INLINE {
      const Vector score = load(scores + i);
      const Vector weight = exponential(hn::MulSub(score, scale, logsumexp));
      const Vector factor = factors ? load(factors + i) : splat(1);
      Vector grad = weight * hn::MulSub(load(grads + i), factor, splat(expected));
      if (cap != 0) grad *= soft_cap_slope(score, cap);
      store(within(extent, weight * factor, splat(0)), scores + i);
      store(within(extent, grad, splat(0)), grads + i);
    });
    for (int64_t i = round_up(seen, lanes); i < count; i += lanes) {
      store(splat(0), scores + i);
      store(splat(0), grads + i);
    }
  }

  // sums += transpose(block) times right.
  void add_transposed(View<float> block, const Panels<Op>& right, Shape shape, View<float> sums) {
    multiply(as_transposed_left<Op>(block, shape.depth, shape.rows, space_.d_score_columns), right,
             shape, sums, true);
  }

  void multiply(const Left<Op>& left, const Panels<Op>& right, Shape shape, View<float> result,
                bool add) {
    multiply_block(left, right, shape, result, add, std::span(ahead_));
  }

  const Group& group_;
  const T* qkv_;
  const T* dy_;
  T* d_qkv_;
  Workspace& space_ = workspace();
  int64_t first_key_ = group_.first_key;
  int64_t covered_ = group_.keys_covered;
  int64_t width_ = group_.call.head_dim;
  Prefetches ahead_;

  // These hold the covered keys, from row or column 0.
  Panels<Op> keys_ = pack<Op>(group_.keys(qkv_).from(first_key_, 0), covered_, width_, space_.keys);
  Panels<Op> transposed_keys_ = pack_transposed<Op>(group_.keys(qkv_).from(first_key_, 0), width_,
                                                    covered_, space_.transposed_keys);
  Panels<Op> transposed_values_ =
      pack_transposed<Op>(group_.values(qkv_).from(first_key_, 0), width_, covered_, space_.values);
  View<float> d_keys_ = reserve_rows(space_.d_keys, covered_, width_);
  View<float> d_values_ = reserve_rows(space_.d_values, covered_, width_);

  View<float> scores_ = reserve_rows(space_.scores, backward_queries, backward_keys);
  View<float> d_scores_ = reserve_rows(space_.d_scores, backward_queries, backward_keys);
};

// Whole groups are the least work, but a few long documents would leave most threads idle. The
// parts of a group take every sum in the same order as the whole, so the bits do not change.
std::vector<Group> tasks_of(const AttentionCall& call, bool backward) {
  std::vector<Group> groups = whole_groups(call);
  if (2 * std::ssize(groups) > thread_count()) return groups;
  std::vector<Group> parts;
  for (const Group& group : groups) {
    split_by_head(group, parts);
    if (backward) split_by_keys(group, 2 * backward_keys, parts);
  }
  return parts;
}

void attention(const AttentionCall& call) {
  const std::vector<Group> tasks = tasks_of(call, false);
  parallel_for(std::ssize(tasks), 1, [&](int64_t index, int64_t) HWY_ATTR {
    with_type(call.qkv.type, [&]<class T>() HWY_ATTR { forward<T>(tasks[index]); });
  });
}

void attention_backward(const AttentionCall& call, const void* dy, void* d_qkv) {
  const std::vector<Group> tasks = tasks_of(call, true);
  parallel_for(std::ssize(tasks), 1, [&](int64_t index, int64_t) HWY_ATTR {
    with_type(call.qkv.type, [&]<class T>() HWY_ATTR {
      Backward<T>(tasks[index], static_cast<const T*>(dy), static_cast<T*>(d_qkv)).run();
    });
  });
}

}  // namespace
}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace xlaunch::kernels::cpu {

HWY_EXPORT(attention);
HWY_EXPORT(attention_backward);

void attention(const AttentionCall& call) {
  HWY_DYNAMIC_DISPATCH(attention)(call);
}

void attention_backward(const AttentionCall& call, const void* dy, void* d_qkv) {
  HWY_DYNAMIC_DISPATCH(attention_backward)(call, dy, d_qkv);
}

}  // namespace xlaunch::kernels::cpu
#endif
