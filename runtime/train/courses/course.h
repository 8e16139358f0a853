#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/blocks/language_model.h"
#include "runtime/generate/served_model.h"
#include "runtime/learner/work.h"
#include "runtime/objectives/objective.h"
#include "runtime/train/courses/token_work.h"
#include "runtime/train/reporter.h"
#include "runtime/train/setup.h"

namespace xlaunch {

// The parts of a run that its course works with.
struct Classroom {
  const Setup& setup;
  Learner& learner;
  const LanguageModel& model;
  Reporter& reporter;
  RunState& state;

  ServedModel served() const {
    return {learner.agent(), learner.mesh(), learner.loop(), setup.model.config, model};
  }
  TokenDealer dealer(const LanguageModel& of, const Objective& objective) const {
    return {of, objective, learner.mesh(), learner.agent().device(),
            setup.job.batch.shares_prefixes};
  }
};

// What the loop has decided of the next update.
struct Assignment {
  int64_t step = 0;
  double learning_rate = 0;
  std::optional<RandomKey> dropout;
  std::shared_ptr<Pool> pool;
};

struct Taught {
  Update update;
  // In the whole update, and on this rank.
  int64_t tokens = 0;
  TokenCount own_tokens;
  Figures figures;
};

struct Exam {
  double loss = 0;
  Figures figures;
};

// All that the training loop does for the sake of one objective: it gets from rows of the data to
// updates, sampling or scoring on the way. Every method is collective and gives all ranks the same
// result, or else nothing if the job was told to stop. Nothing has changed then.
class Course {
 public:
  explicit Course(const Classroom& room) : room_(room) {}
  virtual ~Course() = default;

  // Before anything else, on a resumed run too. False if the job was told to stop.
  virtual bool begin() { return true; }
  // Makes one update, and advances `order` past the rows that it is done with.
  virtual std::optional<Taught> teach(DataOrder& order, const Assignment& assignment) = 0;
  // Measures these rows of the setup's training or held-out examples.
  virtual std::optional<Exam> examine(const Examples& examples,
                                      const std::vector<int64_t>& rows) = 0;
  // Measures all held-out examples, and among the figures the loss of each source.
  virtual std::optional<Exam> examine_held_out();
  // A few of the completions that the last update learnt from, as a JSON array for Reporter::show.
  virtual std::string specimens() const { return "[]"; }

 protected:
  std::optional<Taught> learn_rows(const Objective& objective, const TokenSource& source,
                                   const std::vector<int64_t>& rows,
                                   const Assignment& assignment) const;
  std::optional<Exam> examine_rows(const Objective& objective, const TokenSource& source,
                                   const std::vector<int64_t>& rows) const;

  // The figure and the rows of each held-out source, if there are several.
  std::vector<std::pair<std::string, std::vector<int64_t>>> held_out_parts() const;

  Classroom room_;
};

// The course of the job's objective.
std::unique_ptr<Course> make_course(const Classroom& room);

}  // namespace xlaunch
