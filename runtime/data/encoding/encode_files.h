#pragma once

#include <functional>
#include <limits>
#include <vector>

#include "env/base/error.h"
#include "runtime/data/examples/examples.h"
#include "runtime/data/examples/examples_writer.h"
#include "runtime/data/rows/row_cursor.h"
#include "runtime/text/value.h"

namespace xlaunch {

// Turns a row into at least one example. A Refusal gives the cause, and the caller adds file and
// line.
using EncodeRow = std::function<std::vector<Example>(const Value& row)>;

// A refusal that no row is to blame for, though a row was the first to need what is at fault.
class SetupRefusal : public Refusal {
 public:
  using Refusal::Refusal;
};

// The next rows of a cursor.
struct RowSpan {
  int64_t count = std::numeric_limits<int64_t>::max();
  // If it is not empty, whether to take each of those.
  std::vector<bool> picks;
  // Of all the files, for the progress bar. With 0 there is no bar, and one thread does the work.
  size_t bytes = 0;
};

// Streams the rows through an encoder on each core, and writes the examples in the rows' order. Of
// several bad rows, the first is the one reported. Returns the number of rows that gave examples.
int64_t encode_rows(RowCursor& cursor, const RowSpan& span,
                    const std::function<EncodeRow()>& make_encoder, bool skips_bad_rows,
                    ExamplesWriter& writer);

}  // namespace xlaunch
