#include "runtime/train/courses/supervised_course.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "env/worker/span.h"
#include "runtime/data/encoding/stream_reader.h"
#include "runtime/objectives/next_token.h"

namespace xlaunch {

namespace {

class SupervisedCourse : public Course {
 public:
  using Course::Course;

  std::optional<Taught> teach(DataOrder& order, const Assignment& assignment) override {
    auto taught = learn_rows(NextToken(), room_.setup.examples, order.peek(), assignment);
    if (taught) order.advance();
    return taught;
  }

  std::optional<Exam> examine(const Examples& examples, const std::vector<int64_t>& rows) override {
    auto exam = examine_rows(NextToken(), examples, rows);
    if (exam) exam->figures["perplexity"] = std::exp(exam->loss);
    return exam;
  }

  // The whole loss follows from the sources', so no example runs twice.
  std::optional<Exam> examine_held_out() override {
    const auto parts = held_out_parts();
    if (parts.empty()) return Course::examine_held_out();
    const Examples& examples = room_.setup.held_out.value();
    Exam whole;
    for (const auto& [figure, rows] : parts) {
      const std::optional<Exam> part = examine(examples, rows);
      if (!part) return std::nullopt;
      int64_t targets = 0;
      for (const int64_t row : rows) targets += NextToken().terms(examples, row);
      whole.loss += part->loss * static_cast<double>(targets);
      whole.figures[figure] = part->loss;
    }
    whole.loss /= static_cast<double>(examples.counts().target_tokens);
    whole.figures["perplexity"] = std::exp(whole.loss);
    return whole;
  }
};

// Only rank 0 reads the stream, and hands each update's examples to all. So the place in it says
// nothing of the ranks.
class StreamCourse final : public SupervisedCourse {
 public:
  using SupervisedCourse::SupervisedCourse;

  std::optional<Taught> teach(DataOrder& /*order*/, const Assignment& assignment) override {
    if (batch_.rows.empty()) share_next_batch();
    std::vector<int64_t> rows(batch_.rows.size());
    std::iota(rows.begin(), rows.end(), 0);
    auto taught = learn_rows(NextToken(), batch_, rows, assignment);
    if (!taught) return std::nullopt;
    batch_.rows.clear();
    room_.state.course = place_after_batch_;
    return taught;
  }

 private:
  void read_next_batch() {
    if (!reader_) {
      reader_.emplace(room_.state.course, [&learner = room_.learner] {
        learner.agent().heartbeat().enter(Phase::loading, learner.steps());
      });
    }
    for (Example& example : batch_.rows) example = reader_->next();
  }

  void share_next_batch() {
    const Span span(Activity::data);
    Group& world = room_.learner.agent().control();
    batch_.rows.resize(room_.state.global_batch);
    place_after_batch_ = world.from_first([&] {
      read_next_batch();
      return reader_->place();
    });
    std::vector<double> lengths;
    lengths.reserve(batch_.rows.size());
    for (const Example& example : batch_.rows) {
      lengths.push_back(static_cast<double>(example.ids.size()));
    }
    lengths = world.reduce_numbers(std::move(lengths), Reduction::sum);

    // The other ranks add zeros. A float holds any token's id exactly.
    const auto tokens = static_cast<int64_t>(std::accumulate(lengths.begin(), lengths.end(), 0.0));
    const at::Tensor numbers = at::zeros({2 * tokens}, at::kFloat);
    float* next = numbers.data_ptr<float>();
    for (const Example& example : batch_.rows) {
      next = std::ranges::copy(example.labels, std::ranges::copy(example.ids, next).out).out;
    }
    world.all_reduce(numbers).wait();
    next = numbers.data_ptr<float>();
    for (size_t row = 0; row < lengths.size(); ++row) {
      for (std::vector<int32_t>* values : {&batch_.rows[row].ids, &batch_.rows[row].labels}) {
        values->assign(next, next + static_cast<int64_t>(lengths[row]));
        next += values->size();
      }
    }
  }

  std::optional<StreamReader> reader_;
  // It stays if a stop signal cuts its update short.
  MadeExamples batch_;
  std::string place_after_batch_;
};

}  // namespace

std::unique_ptr<Course> make_supervised_course(const Classroom& room) {
  if (room.setup.job.data.streams) return std::make_unique<StreamCourse>(room);
  return std::make_unique<SupervisedCourse>(room);
}

}  // namespace xlaunch
