#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <vector>

namespace xlaunch {

// Tells which pass of a module, and which of its blocks, made each node of an autograd graph.
//
// Autograd numbers its nodes as they are made, and a mark says who makes those from some number on.
// So a block's weights come back for any node that may need them, however the loss depends on it.
class GraphMarks {
 public:
  struct Maker {
    // 0 outside any pass.
    int64_t pass = 0;
    std::optional<int64_t> block;
  };

  // What a backward pass will meet of the module.
  struct Sighting {
    std::set<int64_t> passes;
    // Indexes of the parameters that get a gradient.
    std::set<int64_t> parameters;
  };

  // For the nodes from now on.
  void mark(const Maker& maker);
  // For those since the last mark too.
  void mark_since_last(const Maker& maker);

  // Walks the graph behind `roots`, and has each node of a block call `reach` before it runs.
  Sighting follow(const std::vector<at::Tensor>& roots, const std::vector<at::Tensor>& parameters,
                  const std::function<void(int64_t block)>& reach) const;

 private:
  struct Mark {
    uint64_t first_node = 0;
    Maker maker;
  };

  std::deque<Mark> marks_;
};

}  // namespace xlaunch
