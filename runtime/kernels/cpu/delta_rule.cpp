// The gated delta rule from small matrix products, in the notation of twin/delta_rule.cpp. A task
// is one key head of one document, and its states stay in the cache.
#include "runtime/kernels/cpu/delta_rule.h"

#include <algorithm>

#include "runtime/kernels/cpu/threads.h"

#define HWY_TARGET_INCLUDE "runtime/kernels/cpu/delta_rule.cpp"
#include <hwy/foreach_target.h>

#include "runtime/kernels/cpu/delta_chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace xlaunch::kernels::cpu::HWY_NAMESPACE {
namespace {

// The backward pass holds the state before each chunk of one segment, and before each segment.
constexpr int64_t segment_tokens = 2048;

// Sets of states, each with one for every head of a task. The first set starts as zeros.
class States {
 public:
  template <class T>
  States(Scratch& space, const DeltaChunk<T>& task, int64_t sets)
      : key_dim_(task.key_dim),
        heads_(task.heads),
        all_(reserve_floats(space, sets * heads_ * key_dim_, task.value_dim)) {
    std::fill_n(all_.data, set_size(), 0.0F);
  }

  View<float> at(int64_t set, int64_t head) const {
    return all_.from((set * heads_ + head) * key_dim_, 0);
  }
  void copy(int64_t set, const States& source, int64_t source_set) const {
    std::copy_n(source.at(source_set, 0).data, set_size(), at(set, 0).data);
  }

 private:
  int64_t set_size() const { return heads_ * key_dim_ * all_.stride; }

  int64_t key_dim_;
  int64_t heads_;
  View<float> all_;
};

template <class T>
typename DeltaChunk<T>::Space& chunk_space() {
  thread_local typename DeltaChunk<T>::Space space;
  return space;
}

struct PassSpace {
  Scratch states, segment_states, d_states, u, du, y, pairs, d_scores, dx, state_terms;
};

PassSpace& pass_space() {
  thread_local PassSpace space;
  return space;
}

// Copies the states of a task's heads, whose rows follow one another.
template <class T>
void copy_states(const DeltaChunk<T>& task, View<float> from, View<float> to) {
  for (int64_t row = 0; row < task.heads * task.key_dim; ++row) {
    std::copy_n(from.row(row), task.value_dim, to.row(row));
  }
}

// A task's part of the call's states, or of their gradients.
template <class T>
View<float> kept_for(const DeltaChunk<T>& task, float* all) {
  const int64_t head = task.call.places[task.document] * task.call.value_heads + task.first_head;
  return View<float>{all, task.value_dim}.from(head * task.key_dim, 0);
}

template <class T>
void forward_task(DeltaChunk<T>& chunk) {
  auto& products = chunk.products;
  const int64_t width = chunk.value_dim;
  const States states(pass_space().states, chunk, 1);
  const View<float> u = reserve_floats(pass_space().u, chunk_tokens, width);
  float* kept = chunk.call.states;
  if (kept != nullptr) copy_states(chunk, kept_for(chunk, kept), states.at(0, 0));
  for (int64_t first = 0; first < chunk.length; first += chunk_tokens) {
    chunk.prefetch(first + chunk_tokens, /*with_queries=*/true);
    chunk.read(first, /*with_queries=*/true);
    const int64_t n = chunk.n;
    const auto key_columns = chunk.x_columns(n);
    for (int64_t head = 0; head < chunk.heads; ++head) {
      chunk.advance(head, key_columns, states.at(0, head), u, states.at(0, head));
      products.set(chunk.reads, products.left(chunk.weights(), n, n), products.right(u, n, width),
                   {n, width, n});
      for (int64_t row = 0; row < n; ++row) {
        T* output = chunk.outputs.row(first + row) + head * width;
        const float* of_chunk = chunk.reads.row(row);
        const float* of_state = chunk.reads.row(n + row);
        const Vector decay = splat(chunk.gates.e[row]);
        for_each_vector(width, [&](int64_t i, auto extent) XLAUNCH_INLINE {
          store(hn::MulAdd(load(of_state + i), decay, load(of_chunk + i)), output + i, extent);
        });
      }
    }
  }
  if (kept != nullptr) copy_states(chunk, states.at(0, 0), kept_for(chunk, kept));
}

template <class T>
class BackwardTask {
 public:
  BackwardTask(DeltaChunk<T>& chunk, float* d_gates, PassSpace& space)
      : chunk_(chunk),
        products_(chunk.products),
        gates_(chunk.gates),
        key_dim_(chunk.key_dim),
        width_(chunk.value_dim),
        held_tokens_(std::min(segment_tokens, round_up(chunk.length, chunk_tokens))),
        d_gates_(d_gates),
        states_(space.states, chunk, held_tokens_ / chunk_tokens + 1),
        segment_states_(space.segment_states, chunk, divide_up(chunk.length, segment_tokens)),
        d_states_(space.d_states, chunk, 1),
        u_(reserve_floats(space.u, chunk.heads * held_tokens_, width_)),
        du_(reserve_floats(space.du, chunk_tokens, width_)),
        y_(reserve_floats(space.y, 2 * chunk_tokens, width_)),
        pairs_(reserve_floats(space.pairs, 2 * chunk_tokens, chunk_tokens)),
        d_scores_(reserve_floats(space.d_scores, 2 * chunk_tokens, chunk_tokens)),
        dx_(reserve_floats(space.dx, 2 * chunk_tokens, key_dim_)),
        state_terms_(reserve_floats(space.state_terms, 2 * chunk_tokens, key_dim_)) {}

  void run() {
    const DeltaRuleCall& call = chunk_.call;
    if (has_kept_states()) {
      copy_states(chunk_, kept_for(chunk_, call.states), segment_states_.at(0, 0));
      copy_states(chunk_, kept_for(chunk_, call.state_grads), d_states_.at(0, 0));
    }
    const int64_t last = (chunk_.length - 1) / segment_tokens;
    for (int64_t segment = 0; segment < last; ++segment) {
      replay(segment);
      segment_states_.copy(segment + 1, states_, segment_tokens / chunk_tokens);
    }
    for (int64_t segment = last; segment >= 0; --segment) {
      for (int64_t index = replay(segment) - 1; index >= 0; --index) {
        differentiate(segment * segment_tokens + index * chunk_tokens, index);
      }
    }
    if (has_kept_states()) {
      copy_states(chunk_, d_states_.at(0, 0), kept_for(chunk_, call.state_grads));
    }
  }

 private:
  bool has_kept_states() const { return chunk_.call.states != nullptr; }

  View<float> u_of(int64_t index, int64_t head) const {
    return u_.from((index * chunk_.heads + head) * chunk_tokens, 0);
  }

  // Computes the states and U of a segment's chunks, and returns how many those are.
  int64_t replay(int64_t segment) {
    const int64_t begin = segment * segment_tokens;
    const int64_t count = divide_up(std::min(segment_tokens, chunk_.length - begin), chunk_tokens);
    states_.copy(0, segment_states_, segment);
    for (int64_t index = 0; index < count; ++index) {
      const int64_t first = begin + index * chunk_tokens;
      const bool is_last = index + 1 == count;
      chunk_.prefetch(is_last ? first : first + chunk_tokens, /*with_queries=*/is_last);
      chunk_.read(first, /*with_queries=*/false);
      const auto key_columns = chunk_.x_columns(chunk_.n);
      for (int64_t head = 0; head < chunk_.heads; ++head) {
        chunk_.advance(head, key_columns, states_.at(index, head), u_of(index, head),
                       states_.at(index + 1, head));
      }
    }
    return count;
  }

  // Replaces the chunk's queries, keys and values by their gradients.
  void differentiate(int64_t first, int64_t index) {
    chunk_.prefetch(first - chunk_tokens, /*with_queries=*/true);
    chunk_.read(first, /*with_queries=*/true);
    const int64_t n = chunk_.n;
    std::fill_n(dx_.data, 2 * n * dx_.stride, 0.0F);
    std::fill_n(d_scores_.data, 2 * n * d_scores_.stride, 0.0F);
    const auto x_columns = chunk_.x_columns(2 * n);
    for (int64_t head = 0; head < chunk_.heads; ++head) {
      chunk_.open_gates(head);
      const View<float> u = u_of(index, head);
      through_values(head, u);
      products_.set(pairs_, products_.left(y_, 2 * n, width_),
                    products_.transposed_right(u, n, width_), {2 * n, n, width_});
      through_state(states_.at(index, head), d_states_.at(0, head), u, x_columns);
      through_decays(head);
    }

    products_.add(dx_, products_.left(d_scores_, 2 * n, n), products_.right(chunk_.x, n, key_dim_),
                  {2 * n, key_dim_, n});
    products_.add(dx_, products_.transposed_left(d_scores_, 2 * n, n),
                  products_.right(chunk_.x, 2 * n, key_dim_), {n, key_dim_, 2 * n});
    for (int64_t row = 0; row < 2 * n; ++row) {
      const float* unit = chunk_.x.row(row);
      const float* grad = dx_.row(row);
      const Vector along =
          splat(dot_rows(unit, grad, key_dim_) * chunk_.inverse_square_length(row));
      const Vector factor = splat(chunk_.factors[row]);
      T* to = chunk_.source_of(row);
      for_each_vector(key_dim_, [&](int64_t i, auto extent) XLAUNCH_INLINE {
        store(hn::NegMulAdd(load(unit + i), along, load(grad + i)) * factor, to + i, extent);
      });
    }
  }

  // Writes the gradients of the values and strengths. Leaves -dV above the output's gradient in y_.
  void through_values(int64_t head, View<float> u) {
    const int64_t n = chunk_.n;
    products_.set(du_, chunk_.x_rows, products_.right(d_states_.at(0, head), key_dim_, width_),
                  {n, width_, key_dim_});
    paths_ = {};
    for (int64_t row = 0; row < n; ++row) {
      scale_row(du_.row(row), gates_.f[row], width_, du_.row(row));
      paths_[row] = dot_rows(du_.row(row), u.row(row), width_);
      const T* dy = chunk_.outputs.row(chunk_.first + row) + head * width_;
      float* wide = y_.row(n + row);
      for_each_vector(width_, [&](int64_t i, auto extent)
                                  XLAUNCH_INLINE { store(load(dy + i, extent), wide + i); });
    }
    products_.add(du_, products_.transposed_left(chunk_.weights(), n, n),
                  products_.right(y_.from(n, 0), n, width_), {n, width_, n});
    products_.set(y_, products_.transposed_left(gates_.inverse(), n, n),
                  products_.right(du_, n, width_), {n, width_, n});
    for (int64_t row = 0; row < n; ++row) {
      float* grad = y_.row(row);
      chunk_.gates_in(d_gates_, head).row(row)[0] = dot_rows(grad, u.row(row), width_);
      T* dv = chunk_.values.row(chunk_.first + row) + head * width_;
      const Vector strength = splat(gates_.b[row]);
      for_each_vector(width_, [&](int64_t i, auto extent) XLAUNCH_INLINE {
        const Vector value = load(grad + i) * strength;
        store(value, dv + i, extent);
        store(hn::Neg(value), grad + i);
      });
    }
  }

  // Adds what reaches the queries and keys through either state to dx_, and takes `d_state` from
  // the chunk's end to its start.
  void through_state(View<float> state, View<float> d_state, View<float> u,
                     const Left<Operand<T>>& x_columns) {
    const int64_t n = chunk_.n;
    from_state_ = {};
    if (has_kept_states() || chunk_.first + n < chunk_.length) {
      products_.add(dx_, products_.left(chunk_.faded(u), n, width_),
                    products_.transposed_right(d_state, key_dim_, width_), {n, key_dim_, width_});
    }
    // Nothing needs the gradient of a first state that is simply zero.
    if (chunk_.first == 0 && !has_kept_states()) return;

    for (int64_t row = 0; row < 2 * n; ++row) {
      scale_row(y_.row(row), gates_.e[row < n ? row : row - n], width_, y_.row(row));
    }
    products_.set(state_terms_, products_.left(y_, 2 * n, width_),
                  products_.transposed_right(state, key_dim_, width_), {2 * n, key_dim_, width_});
    for (int64_t row = 0; row < 2 * n; ++row) {
      const float* term = state_terms_.row(row);
      float* sum = dx_.row(row);
      from_state_[row < n ? row : row - n] += dot_rows(term, chunk_.x.row(row), key_dim_);
      for_whole_vectors(key_dim_, [&](int64_t i) XLAUNCH_INLINE {
        store(load(sum + i) + load(term + i), sum + i);
      });
    }

    Vector kept = hn::Zero(floats);
    const Vector decay = splat(gates_.whole_decay);
    for (int64_t row = 0; row < key_dim_; ++row) {
      const float* values = state.row(row);
      float* grads = d_state.row(row);
      Vector of_row = hn::Zero(floats);
      for_whole_vectors(width_, [&](int64_t i) XLAUNCH_INLINE {
        const Vector grad = load(grads + i) * decay;
        of_row = hn::MulAdd(grad, load(values + i), of_row);
        store(grad, grads + i);
      });
      kept += of_row;
    }
    from_state_[n - 1] += sum_of_lanes(kept);
    products_.add(d_state, x_columns, products_.right(y_, 2 * n, width_),
                  {key_dim_, width_, 2 * n});
  }

  // Adds to d_scores_, and writes the decays' gradient. A token's decay acts on every path that
  // passes it: from an earlier token or the first state, to itself, a later token or the next
  // state.
  void through_decays(int64_t head) {
    const int64_t n = chunk_.n;
    float from_state = 0;
    for (int64_t row = n - 1; row >= 0; --row) {
      Vector passing = hn::Zero(floats);
      for_whole_vectors(n, [&](int64_t j) XLAUNCH_INLINE {
        const auto is_earlier = hn::Iota(floats, j) < splat(static_cast<float>(row));
        const Vector decay = load(&gates_.d[row][j]);
        const Vector of_key = hn::IfThenElseZero(is_earlier, load(pairs_.row(row) + j) * decay);
        const Vector of_query = load(pairs_.row(n + row) + j) * decay;
        store(load(d_scores_.row(row) + j) + of_key, d_scores_.row(row) + j);
        store(load(d_scores_.row(n + row) + j) + of_query, d_scores_.row(n + row) + j);
        const Vector paths = hn::MulAdd(
            of_key, load(chunk_.scores.row(row) + j),
            hn::MulAdd(of_query, load(chunk_.scores.row(n + row) + j), load(&paths_[j])));
        store(paths, &paths_[j]);
        passing += hn::IfThenElseZero(is_earlier, paths);
      });
      from_state += from_state_[row];
      chunk_.gates_in(d_gates_, head).row(row)[chunk_.call.value_heads] =
          sum_of_lanes(passing) + from_state;
    }
  }

  DeltaChunk<T>& chunk_;
  SmallProducts<Operand<T>>& products_;
  ChunkGates& gates_;
  int64_t key_dim_;
  int64_t width_;  // of a value head
  int64_t held_tokens_;
  float* d_gates_;
  States states_;
  States segment_states_;
  States d_states_;
  View<float> u_;
  View<float> du_;
  View<float> y_;
  View<float> pairs_;     // y_ U'
  View<float> d_scores_;  // summed over the value heads, as dx_ is
  View<float> dx_;
  View<float> state_terms_;
  // The loss's slope along the paths that start at each token, and along those from the first state
  // that end at each.
  ChunkGates::Row paths_{};
  ChunkGates::Row from_state_{};
};

template <class Body>
void for_each_task(const DeltaRuleCall& call, const Columns& others, const Body& body) {
  with_type(call.type, [&]<class T>() HWY_ATTR {
    parallel_for((std::ssize(call.offsets) - 1) * call.key_heads, 1,
                 [&](int64_t task, int64_t /*end*/) HWY_ATTR {
                   DeltaChunk<T> chunk(call, task, others, chunk_space<T>());
                   if (chunk.length > 0) body(chunk);
                 });
  });
}

void delta_rule(const DeltaRuleCall& call, const Columns& y) {
  for_each_task(call, y, []<class T>(DeltaChunk<T>& chunk) HWY_ATTR { forward_task(chunk); });
}

void delta_rule_backward(const DeltaRuleCall& call, const Columns& dy, float* d_gates) {
  for_each_task(call, dy, [=]<class T>(DeltaChunk<T>& chunk) HWY_ATTR {
    BackwardTask<T>(chunk, d_gates, pass_space()).run();
  });
}

}  // namespace
}  // namespace xlaunch::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace xlaunch::kernels::cpu {

HWY_EXPORT(delta_rule);
HWY_EXPORT(delta_rule_backward);

void delta_rule(const DeltaRuleCall& call, const Columns& y) {
  HWY_DYNAMIC_DISPATCH(delta_rule)(call, y);
}

void delta_rule_backward(const DeltaRuleCall& call, const Columns& dy, float* d_gates) {
  HWY_DYNAMIC_DISPATCH(delta_rule_backward)(call, dy, d_gates);
}

}  // namespace xlaunch::kernels::cpu
#endif
