#include "runtime/kernels/quantize.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>

#include "runtime/kernels/twin/twin.h"
#include "tests/runtime/kernels/compare.h"

// What the codes are worth is compared with bitsandbytes in tests/oracle/test_adapters.py.
namespace xlaunch::kernels::test {
namespace {

const std::vector<RowFormat> all_formats{
    {Quantization::nf4}, {Quantization::nf4, true}, {Quantization::fp4}, {Quantization::int8}};

// Rows from `first_row` on, and format.columns from `first_column`.
at::Tensor quantize(const at::Tensor& matrix, const RowFormat& format, int64_t first_row = 0,
                    int64_t first_column = 0) {
  Quantizer quantizer(format, first_column);
  for (const at::Tensor& piece : matrix.view(-1).split(5 * block_weights)) quantizer.measure(piece);
  return quantizer.encode(matrix.slice(0, first_row), first_row);
}

TEST_CASE("dequantising matches its twin and the row's own definition") {
  RowFormat format = GENERATE(from_range(all_formats));
  // Whole blocks; blocks that span rows; rows that span groups.
  format.columns = GENERATE(128, 53, 17001);
  const auto type = GENERATE(from_range(all_types));
  CAPTURE(format.kind, format.is_nested, format.columns, type);
  const at::Tensor rows = quantize(normal({7, format.columns}, at::kFloat, 1), format);
  const at::Tensor expected = twin::dequantize(rows, format, type);
  on_every_instruction_set([&] { CHECK(dequantize(rows, format, type).equal(expected)); });
  if (type != at::kFloat) return;
  const QuantizedRow row{format, rows[5].const_data_ptr<uint8_t>()};
  for (int64_t column = 0; column < format.columns; column += 1 + format.columns / 50) {
    CHECK(row.weight(column) == expected[5][column].item<float>());
  }
}

TEST_CASE("any rectangle of a matrix is quantised to the values that it has in the whole") {
  RowFormat format = GENERATE(from_range(all_formats));
  const at::Tensor matrix = normal({90, 397}, at::kFloat, 2);
  format.columns = 397;
  const at::Tensor whole = dequantize(quantize(matrix, format), format, at::kFloat);
  CHECK((whole - matrix).norm().item<float>() < 0.15 * matrix.norm().item<float>());
  format.columns = 201;
  on_every_instruction_set([&] {
    const at::Tensor part = dequantize(quantize(matrix, format, 33, 131), format, at::kFloat);
    CHECK(part.equal(whole.slice(0, 33).narrow(1, 131, 201)));
  });
}

TEST_CASE("quantising keeps zeros, and does not hide a weight that is not finite") {
  RowFormat format = GENERATE(from_range(all_formats));
  format.columns = 64;
  const at::Tensor matrix = normal({3, 64}, at::kFloat, 3).zero_();
  const auto round_trip = [&] { return dequantize(quantize(matrix, format), format, at::kFloat); };
  CHECK(round_trip().equal(matrix));
  matrix[1][9] = NAN;
  CHECK(round_trip()[1][9].isnan().item<bool>());
}

}  // namespace
}  // namespace xlaunch::kernels::test
