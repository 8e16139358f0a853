#include "env/base/error.h"
#include "runtime/train/courses/course.h"
#include "runtime/train/courses/distill_course.h"
#include "runtime/train/courses/grpo_course.h"
#include "runtime/train/courses/judged_courses.h"
#include "runtime/train/courses/supervised_course.h"

namespace xlaunch {

std::unique_ptr<Course> make_course(const Classroom& room) {
  switch (room.setup.job.objective.kind) {
    case ObjectiveKind::sft: return make_supervised_course(room);
    case ObjectiveKind::dpo: return make_dpo_course(room);
    case ObjectiveKind::kto: return make_kto_course(room);
    case ObjectiveKind::reward: return make_reward_course(room);
    case ObjectiveKind::grpo: return make_grpo_course(room);
    case ObjectiveKind::distill: return make_distill_course(room);
  }
  fail("the objective has no course");
}

}  // namespace xlaunch
