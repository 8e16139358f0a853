#pragma once

#include "runtime/job/settings/given_settings.h"
#include "runtime/job/settings/job_spec.h"

namespace xlaunch::test {

// The job that these arguments of `train` describe.
inline JobSpec parse(const std::vector<std::string>& arguments) {
  Objections objections;
  std::vector<std::string> nulls;
  const JobSettings settings = read_job_settings(arguments, objections, nulls);
  objections.refuse_if_any();
  return make_job_spec(settings);
}

}  // namespace xlaunch::test
