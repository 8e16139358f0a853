#pragma once

#include "runtime/train/courses/course.h"

namespace xlaunch {

// Next-token loss, on the job's examples or on its stream.
std::unique_ptr<Course> make_supervised_course(const Classroom& room);

}  // namespace xlaunch
