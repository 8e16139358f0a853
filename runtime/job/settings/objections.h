#pragma once

#include <functional>
#include <string>
#include <vector>

namespace xlaunch {

// Gathers what is wrong with a job's settings, so that one message names all of it.
class Objections {
 public:
  // `sentence` reads as a Refusal does: the place, the value and a remedy.
  void add(std::string sentence);
  // Runs `step`, and adds what it refuses. False if it did refuse.
  bool attempt(const std::function<void()>& step);
  bool empty() const { return sentences_.empty(); }
  // Throws one Refusal, unless nothing was added.
  void refuse_if_any() const;

 private:
  std::vector<std::string> sentences_;
};

}  // namespace xlaunch
