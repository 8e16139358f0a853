#include "runtime/blocks/block.h"

#include <stdexcept>

namespace xlaunch {

BlockKind::BlockKind(std::type_index shape, Build* equations) {
  by_shape().emplace(shape, equations);
}

std::map<std::type_index, BlockKind::Build*>& BlockKind::by_shape() {
  static std::map<std::type_index, Build*> kinds;
  return kinds;
}

std::unique_ptr<Block> BlockKind::build(const BlockShape& shape, int64_t index,
                                        const Parameters& parameters) {
  const auto found = by_shape().find(shape.kind.type());
  if (found == by_shape().end()) {
    throw std::logic_error(shape.prefix + "* has no equations; define a BlockKind for its shape");
  }
  return found->second({parameters, shape.prefix, index}, shape.kind);
}

}  // namespace xlaunch
