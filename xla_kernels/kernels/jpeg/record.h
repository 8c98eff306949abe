// What `pack` makes of a file: a header, and a record in its shard's words. packed.py has the same
// header. Neither is trusted, since both are arrays that a program may have changed.
//
// A record of pixels is [height, width, components] bytes. A JPEG's record has three parts:
//   stream   the scan, without stuffed bytes and restart markers
//   pieces   where each piece of the stream starts, and one entry more for the stream's end
//   tables   as in the file
// It is padded so that the decoder's scratch memory, twice its size, holds all that is needed.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define JAXOPS_ANYWHERE __host__ __device__ __forceinline__
#define JAXOPS_UNROLL _Pragma("unroll")
#else
#define JAXOPS_ANYWHERE inline
#define JAXOPS_UNROLL
#endif

namespace jaxops::jpeg {

enum Kind : int32_t { kUnreadable = 0, kPixels = 1, kJpeg = 2 };

struct Header {
  int32_t kind;
  int32_t begin, words;   // of the record
  int32_t height, width;  // as stored
  int32_t orientation;    // EXIF's, from 1 to 8
  int32_t components;     // 1 or 3
  // The rest is only for a JPEG.
  int32_t across, down;   // 1 if chroma has half of luma's samples that way, and otherwise 0
  int32_t interval_mcus;  // from one restart to the next
  int32_t stream_words, pieces;
  int32_t has_one_code;  // whether luma and chroma have the same Huffman tables
};

// A thread's share of the stream. It lies within one restart interval. An odd number of words
// keeps neighbouring threads on different banks of shared memory.
constexpr int kPieceBytes = 132;

struct Piece {
  int32_t start;  // in bytes
  int32_t interval;
};

struct HuffmanTable {
  uint8_t counts[16];  // of the codes of each length
  uint8_t symbols[256];
};

struct Tables {
  uint16_t steps[3][64];    // of quantization, in zigzag order
  HuffmanTable huffman[4];  // luma's DC and AC, then chroma's
};

constexpr int kHeaderWords = sizeof(Header) / 4, kPieceWords = sizeof(Piece) / 4;
constexpr int kScratchPerWord = 2;
constexpr int kMaxJpegSide = 65500, kMaxPixelsSide = 1 << 24;
constexpr int kMaxStreamWords = 1 << 25;  // so that a bit's place fits an int

// How a JPEG is cut into blocks of 8 x 8 samples. The stream has them by MCU: the blocks of luma
// that share a block of each chroma, and then those two.
struct Blocks {
  Blocks() = default;

  JAXOPS_ANYWHERE explicit Blocks(const Header& header)
      : luma_in_mcu(1 << (header.across + header.down)),
        in_mcu(luma_in_mcu + header.components - 1),
        mcus_across(((header.width - 1) >> (3 + header.across)) + 1),
        mcus(mcus_across * (((header.height - 1) >> (3 + header.down)) + 1)),
        count(mcus * in_mcu) {}

  // The place in the stream of a component's block, from its row and column.
  JAXOPS_ANYWHERE int index_of(const Header& header, int component, int row, int column) const {
    if (component > 0) return (row * mcus_across + column) * in_mcu + luma_in_mcu + component - 1;
    const int mcu = (row >> header.down) * mcus_across + (column >> header.across);
    return mcu * in_mcu + ((row & header.down) << header.across) + (column & header.across);
  }

  // The first block of a restart interval, or `count` for one past the last.
  JAXOPS_ANYWHERE int first_of(const Header& header, int64_t interval) const {
    const int64_t mcu = interval * header.interval_mcus;
    return 0 <= mcu && mcu < mcus ? mcu * in_mcu : count;
  }

  int luma_in_mcu, in_mcu, mcus_across, mcus, count;
};

JAXOPS_ANYWHERE int64_t filled_words(const Header& header) {
  return header.stream_words + (header.pieces + int64_t{1}) * kPieceWords + sizeof(Tables) / 4;
}

// Scratch memory has a word and a half for each block, and two words for each piece.
JAXOPS_ANYWHERE int64_t record_words(const Header& header) {
  if (header.kind != kJpeg)
    return (int64_t{header.height} * header.width * header.components + 3) / 4;
  const int64_t for_scratch = (Blocks(header).count * int64_t{3} + 3) / 4 + header.pieces + 1;
  return for_scratch > filled_words(header) ? for_scratch : filled_words(header);
}

JAXOPS_ANYWHERE bool is_within(int64_t x, int64_t least, int64_t most) {
  return least <= x && x <= most;
}

// Whether a file can be decoded without leaving its shard's `capacity` words.
JAXOPS_ANYWHERE bool is_sound(const Header& header, int64_t capacity) {
  const int most_side = header.kind == kJpeg ? kMaxJpegSide : kMaxPixelsSide;
  const int most_halvings = header.components == 3;
  const bool is_image =
      is_within(header.kind, kPixels, kJpeg) && is_within(header.height, 1, most_side) &&
      is_within(header.width, 1, most_side) && is_within(header.orientation, 1, 8) &&
      (header.components == 1 || header.components == 3);
  const bool is_scan = is_within(header.across, 0, most_halvings) &&
                       is_within(header.down, 0, most_halvings) && header.interval_mcus > 0 &&
                       is_within(header.stream_words, 1, kMaxStreamWords) && header.pieces > 0;
  return is_image && (header.kind == kPixels || is_scan) && header.begin >= 0 &&
         is_within(header.words, record_words(header), capacity - header.begin);
}

JAXOPS_ANYWHERE const Piece* pieces_of(const Header& header, const uint32_t* record) {
  return reinterpret_cast<const Piece*>(record + header.stream_words);
}

JAXOPS_ANYWHERE const Tables& tables_of(const Header& header, const uint32_t* record) {
  return *reinterpret_cast<const Tables*>(pieces_of(header, record) + header.pieces + 1);
}

}  // namespace jaxops::jpeg
