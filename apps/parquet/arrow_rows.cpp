#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <parquet/arrow/reader.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/parquet/rows.h"
#include "env/base/error.h"
#include "env/base/text.h"
#include "runtime/data/rows/row_file.h"

namespace xlaunch {
namespace {

using arrow::Array;
using arrow::Type;

constexpr int64_t rows_per_batch = 64;
constexpr int64_t read_buffer_bytes = 1 << 20;

void require(const arrow::Status& status) {
  if (status.ok()) return;
  refuse("cannot be read as Parquet or Arrow ({}); download or copy the file again",
         trim(status.message()));
}

template <class T>
T require(arrow::Result<T> result) {
  require(result.status());
  return std::move(result).ValueUnsafe();
}

template <class Typed>
const Typed& as(const Array& array) {
  return static_cast<const Typed&>(array);
}

std::optional<std::string_view> bytes_of(const Array& array, int64_t i) {
  switch (array.type_id()) {
    case Type::STRING:
    case Type::BINARY: return as<arrow::BinaryArray>(array).GetView(i);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY: return as<arrow::LargeBinaryArray>(array).GetView(i);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW: return as<arrow::BinaryViewArray>(array).GetView(i);
    case Type::FIXED_SIZE_BINARY: return as<arrow::FixedSizeBinaryArray>(array).GetView(i);
    default: return std::nullopt;
  }
}

// Bytes that are no text, such as an image. Older writers store text as bytes too.
bool is_opaque(const Array& array, int64_t i) {
  if (arrow::is_string(array.type_id()) || array.type_id() == Type::STRING_VIEW) return false;
  const auto bytes = array.IsNull(i) ? std::nullopt : bytes_of(array, i);
  return bytes && find_invalid_utf8(*bytes);
}

class JsonLine {
 public:
  void print(const arrow::StructArray& rows, int64_t i) {
    out_.clear();
    write_fields(rows, i, /*with_nulls=*/true);
    out_ += '\n';
    if (std::fwrite(out_.data(), 1, out_.size(), stdout) != out_.size()) fail_with_errno("write");
  }

 private:
  void write(const Array& array, int64_t i) {
    if (array.IsNull(i)) {
      out_ += "null";
    } else if (is_opaque(array, i)) {
      // Not left out, so that a row which needs this cell is refused.
      out_ += fmt::format(R"({{"{}":true}})", opaque_cell_key);
    } else if (const auto bytes = bytes_of(array, i)) {
      write_string(*bytes);
    } else {
      write_typed(array, i);
    }
  }

  void write_typed(const Array& array, int64_t i) {
    switch (array.type_id()) {
      case Type::BOOL: return write_plain(as<arrow::BooleanArray>(array).Value(i));
      case Type::INT8: return write_plain(as<arrow::Int8Array>(array).Value(i));
      case Type::INT16: return write_plain(as<arrow::Int16Array>(array).Value(i));
      case Type::INT32: return write_plain(as<arrow::Int32Array>(array).Value(i));
      case Type::INT64: return write_plain(as<arrow::Int64Array>(array).Value(i));
      case Type::UINT8: return write_plain(as<arrow::UInt8Array>(array).Value(i));
      case Type::UINT16: return write_plain(as<arrow::UInt16Array>(array).Value(i));
      case Type::UINT32: return write_plain(as<arrow::UInt32Array>(array).Value(i));
      case Type::UINT64: return write_plain(as<arrow::UInt64Array>(array).Value(i));
      case Type::HALF_FLOAT:
        return write_real(
            arrow::util::Float16::FromBits(as<arrow::HalfFloatArray>(array).Value(i)).ToDouble());
      case Type::FLOAT: return write_real(as<arrow::FloatArray>(array).Value(i));
      case Type::DOUBLE: return write_real(as<arrow::DoubleArray>(array).Value(i));
      case Type::MAP:
      case Type::LIST: return write_list(as<arrow::ListArray>(array), i);
      case Type::LARGE_LIST: return write_list(as<arrow::LargeListArray>(array), i);
      case Type::LIST_VIEW: return write_list(as<arrow::ListViewArray>(array), i);
      case Type::LARGE_LIST_VIEW: return write_list(as<arrow::LargeListViewArray>(array), i);
      case Type::FIXED_SIZE_LIST: return write_list(as<arrow::FixedSizeListArray>(array), i);
      // A struct has every field that any row has, and a template must not see the others' fields.
      case Type::STRUCT: return write_fields(as<arrow::StructArray>(array), i, false);
      case Type::DICTIONARY: {
        const auto& coded = as<arrow::DictionaryArray>(array);
        return write(*coded.dictionary(), coded.GetValueIndex(i));
      }
      case Type::EXTENSION: return write_extension(as<arrow::ExtensionArray>(array), i);
      default: return write_string(require(array.GetScalar(i))->ToString());  // dates, decimals
    }
  }

  void write_plain(auto value) { fmt::format_to(std::back_inserter(out_), "{}", value); }

  void write_real(double value) {
    const std::string text = std::isfinite(value) ? fmt::format("{}", value) : "null";
    out_ += text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
  }

  // Bytes that are not UTF-8 pass, for the reader to refuse with their row.
  void write_string(std::string_view text) {
    out_ += '"';
    for (const char c : text) {
      if (c == '"' || c == '\\') out_ += '\\';
      if (static_cast<unsigned char>(c) >= ' ') {
        out_ += c;
      } else {
        out_ += c == '\n' ? "\\n" : fmt::format("\\u{:04x}", int{c});
      }
    }
    out_ += '"';
  }

  void write_list(const auto& list, int64_t i) {
    out_ += '[';
    for (int64_t k = 0; k < list.value_length(i); ++k) {
      if (k > 0) out_ += ',';
      write(*list.values(), list.value_offset(i) + k);
    }
    out_ += ']';
  }

  void write_fields(const arrow::StructArray& record, int64_t i, bool with_nulls) {
    out_ += '{';
    const size_t start = out_.size();
    for (int k = 0; k < record.num_fields(); ++k) {
      const Array& field = *record.field(k);
      if (!with_nulls && field.IsNull(i)) continue;
      if (out_.size() > start) out_ += ',';
      write_string(record.struct_type()->field(k)->name());
      out_ += ':';
      write(field, i);
    }
    out_ += '}';
  }

  void write_extension(const arrow::ExtensionArray& array, int64_t i) {
    const bool is_json = array.extension_type()->extension_name() == "arrow.json";
    const auto text = is_json ? bytes_of(*array.storage(), i) : std::nullopt;
    if (!text || !nlohmann::json::accept(*text)) return write(*array.storage(), i);
    for (const char c : *text) out_ += c == '\n' ? ' ' : c;
  }

  std::string out_;
};

void print_batch(const arrow::RecordBatch& batch) {
  const auto rows = require(batch.ToStructArray());
  JsonLine line;
  for (int64_t i = 0; i < rows->length(); ++i) line.print(*rows, i);
}

// Unlike Parquet's, the offsets in an Arrow file are used as they are stored.
void print_checked_batch(const arrow::RecordBatch& batch) {
  require(batch.ValidateFull());
  print_batch(batch);
}

void print_arrow_file(const std::shared_ptr<arrow::io::ReadableFile>& input) {
  const auto file = require(arrow::ipc::RecordBatchFileReader::Open(input));
  fmt::print("{}\n", require(file->CountRows()));
  for (int i = 0; i < file->num_record_batches(); ++i) {
    print_checked_batch(*require(file->ReadRecordBatch(i)));
  }
}

// The form of the datasets library, which does not say how many rows follow.
void print_arrow_stream(const std::shared_ptr<arrow::io::ReadableFile>& input) {
  const auto batches = require(arrow::ipc::RecordBatchStreamReader::Open(input));
  fmt::print("-1\n");
  while (const auto batch = require(batches->Next())) print_checked_batch(*batch);
}

void print_parquet_file(const std::string& path) {
  parquet::ReaderProperties file_properties;
  file_properties.enable_buffered_stream();
  file_properties.set_buffer_size(read_buffer_bytes);
  file_properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties properties(/*use_threads=*/false);
  properties.set_batch_size(rows_per_batch);
  properties.set_pre_buffer(false);
  properties.set_arrow_extensions_enabled(true);

  parquet::arrow::FileReaderBuilder builder;
  require(builder.OpenFile(path, /*memory_map=*/false, file_properties));
  const auto file = require(builder.properties(properties)->Build());
  fmt::print("{}\n", file->parquet_reader()->metadata()->num_rows());

  const auto batches = require(file->GetRecordBatchReader());
  while (const auto batch = require(batches->Next())) print_batch(*batch);
}

}  // namespace

void print_parquet_rows(const std::string& path) {
  const auto input = require(arrow::io::ReadableFile::Open(path));
  const std::string magic = require(input->Read(4))->ToString();
  require(input->Seek(0));
  if (magic == "ARRO") return print_arrow_file(input);
  if (magic == "\xFF\xFF\xFF\xFF") return print_arrow_stream(input);
  print_parquet_file(path);
}

}  // namespace xlaunch
