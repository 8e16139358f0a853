#include "runtime/data/files/byte_stream.h"

#include <bzlib.h>
#include <lz4frame.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>
#include <span>

#include "env/base/error.h"

namespace xlaunch {

class ByteStream::Codec {
 public:
  struct Step {
    size_t taken = 0;
    size_t given = 0;
    bool ends_frame = false;  // the codec is then ready for another
    const char* damage = nullptr;
  };

  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  virtual Step unpack(std::string_view in, std::span<char> out) = 0;
};

namespace {

using Codec = ByteStream::Codec;

constexpr int64_t block_bytes = 256 << 10;

class Gzip final : public Codec {
 public:
  Gzip() {
    constexpr int with_gzip_header = 16;
    if (inflateInit2(&stream_, MAX_WBITS + with_gzip_header) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  Step unpack(std::string_view in, std::span<char> out) override {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
    stream_.avail_in = in.size();
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int code = inflate(&stream_, Z_NO_FLUSH);
    Step step{in.size() - stream_.avail_in, out.size() - stream_.avail_out, code == Z_STREAM_END};
    if (step.ends_frame) {
      inflateReset(&stream_);
    } else if (code != Z_OK && code != Z_BUF_ERROR) {
      step.damage = stream_.msg != nullptr ? stream_.msg : zError(code);
    }
    return step;
  }

 private:
  z_stream stream_{};
};

class Bzip2 final : public Codec {
 public:
  Bzip2() { begin(); }
  ~Bzip2() override { BZ2_bzDecompressEnd(&stream_); }

  Step unpack(std::string_view in, std::span<char> out) override {
    stream_.next_in = const_cast<char*>(in.data());
    stream_.avail_in = in.size();
    stream_.next_out = out.data();
    stream_.avail_out = out.size();
    const int code = BZ2_bzDecompress(&stream_);
    Step step{in.size() - stream_.avail_in, out.size() - stream_.avail_out, code == BZ_STREAM_END};
    if (step.ends_frame) {
      BZ2_bzDecompressEnd(&stream_);
      begin();
    } else if (code != BZ_OK) {
      step.damage = "a check of bzip2 fails";
    }
    return step;
  }

 private:
  void begin() {
    if (BZ2_bzDecompressInit(&stream_, 0, 0) != BZ_OK) throw std::bad_alloc();
  }

  bz_stream stream_{};
};

class Zstd final : public Codec {
 public:
  Zstd() {
    if (context_ == nullptr) throw std::bad_alloc();
    // Large dumps are made with `zstd --long=31`, which the default limit would refuse.
    ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, 31);
  }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  Step unpack(std::string_view in, std::span<char> out) override {
    ZSTD_inBuffer from{in.data(), in.size(), 0};
    ZSTD_outBuffer to{out.data(), out.size(), 0};
    const size_t code = ZSTD_decompressStream(context_, &to, &from);
    return {from.pos, to.pos, code == 0,
            ZSTD_isError(code) != 0 ? ZSTD_getErrorName(code) : nullptr};
  }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

class Lz4 final : public Codec {
 public:
  Lz4() {
    if (LZ4F_createDecompressionContext(&context_, LZ4F_VERSION) != 0) throw std::bad_alloc();
  }
  ~Lz4() override { LZ4F_freeDecompressionContext(context_); }

  Step unpack(std::string_view in, std::span<char> out) override {
    size_t taken = in.size();
    size_t given = out.size();
    const size_t code = LZ4F_decompress(context_, out.data(), &given, in.data(), &taken, nullptr);
    return {taken, given, code == 0, LZ4F_isError(code) != 0 ? LZ4F_getErrorName(code) : nullptr};
  }

 private:
  LZ4F_dctx* context_ = nullptr;
};

// Null for a file that is not compressed.
std::unique_ptr<Codec> codec_for(std::string_view start) {
  if (start.starts_with("\x1F\x8B")) return std::make_unique<Gzip>();
  if (start.starts_with("\x04\x22\x4D\x18")) return std::make_unique<Lz4>();
  // pzstd begins with a frame that is to be skipped.
  if (start.starts_with("\x28\xB5\x2F\xFD") || start.starts_with("\x50\x2A\x4D\x18")) {
    return std::make_unique<Zstd>();
  }
  // Text could begin with bzip2's letters, so its first block or its end must follow them.
  const std::string_view block = start.substr(std::min<size_t>(4, start.size()));
  if (start.starts_with("BZh") && (block.starts_with("1AY&SY") || block.starts_with("\x17rE8"))) {
    return std::make_unique<Bzip2>();
  }
  return nullptr;
}

}  // namespace

bool is_compressed(std::string_view start) {
  return codec_for(start) != nullptr;
}

ByteStream::ByteStream(const fs::path& path) : file_(File::open(path)), size_(file_.size()) {
  if (has_stored_bytes()) codec_ = codec_for(unread_);
}

ByteStream::~ByteStream() = default;

double ByteStream::fraction_read() const {
  const auto done = static_cast<double>(offset_ - std::ssize(unread_));
  return size_ > 0 ? done / static_cast<double>(size_) : 1;
}

bool ByteStream::has_stored_bytes() {
  if (!unread_.empty()) return true;
  stored_.resize(std::min(block_bytes, size_ - offset_));
  file_.read_at(offset_, stored_.data(), stored_.size());
  offset_ += std::ssize(stored_);
  unread_ = stored_;
  return !unread_.empty();
}

std::string ByteStream::next_block() {
  if (!codec_) {
    if (!has_stored_bytes()) return {};
    unread_ = {};
    return std::exchange(stored_, {});
  }
  std::string block(block_bytes, '\0');
  size_t filled = 0;
  while (filled < block.size() && (has_stored_bytes() || is_within_frame_)) {
    // Tapes and some archivers pad a file with zeros.
    if (!is_within_frame_ && unread_.front() == '\0') {
      unread_.remove_prefix(1);
      continue;
    }
    const Codec::Step step = codec_->unpack(unread_, std::span(block).subspan(filled));
    const bool is_stuck = step.taken + step.given == 0 && !step.ends_frame;
    if (step.damage != nullptr || is_stuck) {
      refuse("{}: cannot be unpacked ({}); download or copy the file again", path().string(),
             step.damage != nullptr ? step.damage : "it is cut short");
    }
    unread_.remove_prefix(step.taken);
    filled += step.given;
    is_within_frame_ = !step.ends_frame;
  }
  block.resize(filled);
  return block;
}

bool have_same_content(const fs::path& first, const fs::path& second) {
  ByteStream one(first);
  ByteStream other(second);
  for (;;) {
    const std::string block = one.next_block();
    if (block != other.next_block()) return false;
    if (block.empty()) return true;
  }
}

}  // namespace xlaunch
