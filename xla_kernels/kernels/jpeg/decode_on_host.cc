// The kernels' steps, one after the other, on the same core.
#include <algorithm>
#include <cstring>
#include <memory>

#include "kernels/jpeg/host.h"
#include "kernels/jpeg/huffman.h"
#include "kernels/jpeg/samples.h"

namespace jaxops::jpeg {
namespace {

class Decoder {
 public:
  Decoder(const Header& header, const uint32_t* record)
      : header_(header),
        blocks_(header),
        record_(record),
        bits_(blocks_.count),
        dcs_(blocks_.count) {
    codes_.build(tables_of(header, record), 0, 1);
  }

  bool locate_all_blocks() {
    const Piece* pieces = pieces_of(header_, record_);
    const auto start = [&](int i) {
      return 8 * std::clamp(pieces[i].start, 0, 4 * header_.stream_words);
    };
    State state;
    for (int i = 0, block = 0; i < header_.pieces; ++i) {
      const int interval = pieces[i].interval;
      if (i == 0 || interval != pieces[i - 1].interval) {
        state = {start(i), 0, 0}, block = blocks_.first_of(header_, interval);
      }
      const bool is_last = i + 1 == header_.pieces || pieces[i + 1].interval != interval;
      const Stretch stretch = {std::min(start(i + 1), start(i) + 8 * kPieceBytes),
                               start(is_last ? i + 1 : i + 2), is_last, block,
                               blocks_.first_of(header_, interval + int64_t{1})};
      const int finished =
          locate_blocks(StoredWords{record_}, codes_.lookups, Cycle(header_, blocks_), state,
                        stretch, [&](int its_block, int bit) { bits_[its_block] = bit; });
      if (finished < 0) return false;
      block += finished;
    }
    return true;
  }

  bool predict_dcs() {
    int sums[3];
    for (int mcu = 0, block = 0; mcu < blocks_.mcus; ++mcu) {
      if (mcu % header_.interval_mcus == 0) std::fill_n(sums, 3, 0);
      for (int i = 0; i < blocks_.in_mcu; ++i, ++block) {
        const int component = std::max(i + 1 - blocks_.luma_in_mcu, 0),
                  step = codes_.steps[component].of_dc();
        sums[component] +=
            read_dc_difference({record_}, codes_.lookups[component ? 2 : 0], bits_[block]);
        if (!is_regular_dc(sums[component], step)) return false;
        dcs_[block] = sums[component] * step;
      }
    }
    return true;
  }

  // Only checks them, unless it `keeps` the samples.
  bool transform_blocks(bool keeps) {
    for (int component = 0; component < header_.components; ++component) {
      const int rows = ((header_.height - 1) >> (3 + (component ? header_.down : 0))) + 1;
      const int columns = ((header_.width - 1) >> (3 + (component ? header_.across : 0))) + 1;
      pitches_[component] = 8 * columns;
      planes_[component].resize(keeps ? size_t{64} * rows * columns : 0);
      for (int row = 0; row < rows; ++row) {
        for (int column = 0; column < columns; ++column) {
          uint32_t samples[8][2];
          if (!transform(component, blocks_.index_of(header_, component, row, column), samples))
            return false;
          for (int y = 0; keeps && y < 8; ++y)
            std::memcpy(&sample(component, 8 * row + y, 8 * column), samples[y], 8);
        }
      }
    }
    return true;
  }

  uint32_t color_at(const Upsampling& upsampling, int y, int x) {
    if (header_.components == 1) return color_of_grey(sample(0, y, x));
    const auto chroma = [&](int row, int column) -> uint32_t {
      return sample(1, row, column) | sample(2, row, column) << 16;
    };
    const auto down = [&](int column) {
      return upsampling.blend(chroma(upsampling.rows.own(y), column),
                              chroma(upsampling.rows.neighbour(y), column));
    };
    const uint32_t both = upsampling.rounded(
        upsampling.blend(down(upsampling.columns.own(x)), down(upsampling.columns.neighbour(x))), y,
        x);
    return color_of(sample(0, y, x), both & 255, both >> 16);
  }

 private:
  bool transform(int component, int block, uint32_t (&samples)[8][2]) const {
    int16_t columns[8][8] = {{dcs_[block]}};
    const auto store = [&](int place, int coefficient) {
      columns[place >> kColumnShift][place / 2 % 8] = coefficient;
    };
    return read_ac({record_}, bits_[block], codes_.lookups[component ? 3 : 1],
                   codes_.steps[component], store) &&
           inverse_dct([&](int column, auto& pairs) { std::memcpy(pairs, columns[column], 16); },
                       samples);
  }

  uint8_t& sample(int component, int y, int x) {
    return planes_[component][y * pitches_[component] + x];
  }

  const Header header_;
  const Blocks blocks_;
  const uint32_t* record_;
  Codes codes_;
  std::vector<int> bits_;  // where each block starts
  std::vector<int16_t> dcs_;
  std::vector<uint8_t> planes_[3];
  size_t pitches_[3];
};

}  // namespace

bool decode_on_host(const Header& header, const uint32_t* words, int64_t capacity, int channels,
                    uint8_t* pixels) {
  if (header.kind != kJpeg || !is_sound(header, capacity)) return false;
  const auto decoder = std::make_unique<Decoder>(header, words + header.begin);
  if (!decoder->locate_all_blocks() || !decoder->predict_dcs() ||
      !decoder->transform_blocks(pixels))
    return false;
  const Upsampling upsampling(header);
  for (int y = 0; pixels && y < header.height; ++y) {
    for (int x = 0; x < header.width; ++x) {
      const uint32_t color = decoder->color_at(upsampling, y, x);
      for (int c = 0; c < channels; ++c)
        *pixels++ = channels == 1 ? grey_of(color) : color >> 8 * c;
    }
  }
  return true;
}

}  // namespace jaxops::jpeg
