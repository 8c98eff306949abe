// The entropy decoder's core, for the kernels and the host alike. No table and no bits take it out
// of bounds, and every symbol moves it on.
#pragma once

#include "kernels/jpeg/record.h"

namespace jaxops::jpeg {

// What a code stands for, in 16 bits.
struct Symbol {
  JAXOPS_ANYWHERE static Symbol of(int length, int size, int advance) {
    return {uint32_t((length + size) | size << 5 | advance << 9)};
  }

  JAXOPS_ANYWHERE static Symbol of_code(int length, int byte, bool is_dc) {
    const int size = byte & 15, run = byte >> 4;
    return of(length, size, is_dc ? 1 : size == 0 && run < 15 ? 64 : run + 1);
  }

  // It ends the block with a value that lies past the last coefficient.
  JAXOPS_ANYWHERE static Symbol invalid() { return of(16, 1, 64); }

  JAXOPS_ANYWHERE int bits() const { return packed & 31; }       // of the code and its value
  JAXOPS_ANYWHERE int size() const { return packed >> 5 & 15; }  // of the value
  JAXOPS_ANYWHERE int advance() const { return packed >> 9; }    // along the zigzag

  // `window` begins with the code.
  JAXOPS_ANYWHERE int value(uint32_t window) const {
    const int mask = (1 << size()) - 1, raw = window >> (32 - bits()) & mask;
    return 2 * raw > mask ? raw : raw - mask;
  }

  uint32_t packed;
};

struct alignas(16) Lookup {
  static constexpr int kShortBits = 10, kLongLengths = 16 - kShortBits;

  // Each of `workers` fills its share.
  JAXOPS_ANYWHERE void build(const HuffmanTable& table, bool is_dc, int worker, int workers) {
    for (int prefix = worker; prefix < 1 << kShortBits; prefix += workers) {
      uint32_t found = 0;
      for (int length = 1, first = 0, index = 0; length <= kShortBits && !found; ++length) {
        const int count = table.counts[length - 1],
                  rank = (prefix >> (kShortBits - length)) - first;
        if (rank < count)
          found = Symbol::of_code(length, table.symbols[(index + rank) & 255], is_dc).packed;
        first = 2 * (first + count), index += count;
      }
      of_short_codes[prefix] = found;
    }
    for (int i = worker; i < 256; i += workers) symbols[i] = table.symbols[i];
    if (worker > 0) return;
    for (int length = 1, first = 0, index = 0; length <= 16; ++length) {
      const int count = table.counts[length - 1];
      if (length > kShortBits) {
        ends[length - kShortBits - 1] = (first + count) << (16 - length);
        offsets[length - kShortBits - 1] = index - first;
      }
      first = 2 * (first + count), index += count;
    }
    is_for_dc = is_dc;
  }

  // For a longer code it gives a symbol of no bits.
  JAXOPS_ANYWHERE Symbol find_short(uint32_t window) const {
    return {of_short_codes[window >> (32 - kShortBits)]};
  }

  JAXOPS_ANYWHERE Symbol find(uint32_t window) const {
    if (const Symbol found = find_short(window); __builtin_expect(found.packed != 0, 1))
      return found;
    int longer = 0;
    JAXOPS_UNROLL
    for (const int end : ends) longer += int(window >> 16) >= end;
    if (longer == kLongLengths) return Symbol::invalid();
    const int length = kShortBits + 1 + longer;
    return Symbol::of_code(length, symbols[((window >> (32 - length)) + offsets[longer]) & 255],
                           is_for_dc);
  }

  uint16_t of_short_codes[1 << kShortBits];  // 0 where a longer one starts
  int32_t ends[kLongLengths];                // of each length's codes, filled up to 16 bits
  uint8_t offsets[kLongLengths];             // from a code to its symbol's index
  bool is_for_dc;
  uint8_t symbols[256];
};

// A stream's words as they lie in a record, with the first bit on top.
struct StoredWords {
  JAXOPS_ANYWHERE uint32_t operator[](int i) const {
#ifdef __CUDA_ARCH__
    return __byte_perm(__ldg(words + i), 0, 0x0123);
#else
    return __builtin_bswap32(words[i]);
#endif
  }

  const uint32_t* words;
};

// It reads up to this many words past the one that it has come to.
constexpr int kWordsAhead = 2;

template <class Words>
class Bits {
 public:
  JAXOPS_ANYWHERE Bits(Words words, int at)
      : at(at),
        words_(words),
        high_(words[at >> 5]),
        low_(words[(at >> 5) + 1]),
        next_(words[(at >> 5) + 2]) {}

  JAXOPS_ANYWHERE uint32_t window() const {
#ifdef __CUDA_ARCH__
    return __funnelshift_l(low_, high_, at);
#else
    return (uint64_t{high_} << 32 | low_) << (at & 31) >> 32;
#endif
  }

  JAXOPS_ANYWHERE void drop(int count) {
    const int before = at;
    at += count;
    if ((at ^ before) & 32) high_ = low_, low_ = next_, next_ = words_[(at >> 5) + 2];
  }

  int at;

 private:
  Words words_;
  uint32_t high_, low_, next_;
};

// Which tables the blocks take in turn. With one code for all, a decoder that starts in the middle
// could never tell where an MCU starts, and needn't.
struct Cycle {
  JAXOPS_ANYWHERE Cycle(const Header& header, const Blocks& blocks)
      : length(header.has_one_code ? 1 : blocks.in_mcu),
        chroma(((1 << length) - 1) >> blocks.luma_in_mcu << blocks.luma_in_mcu) {
    for (int filled = length; filled < 64; filled *= 2) chroma |= chroma << filled;
  }

  // Moves 32 bits of `chroma` on by a block. Every length divides 24.
  JAXOPS_ANYWHERE static uint32_t turned(uint32_t chroma) {
    return (uint64_t{chroma >> 8} << 32 | chroma) >> 1;
  }

  int length;
  uint64_t chroma;  // a bit for each turn
};

// Where a decoder is between two symbols.
struct State {
  // With the bit counted from `origin`, which is at most 31 bits back.
  JAXOPS_ANYWHERE uint16_t packed(int origin) const {
    return ((bit - origin) & 31) | place << 5 | turn << 11;
  }

  JAXOPS_ANYWHERE static State unpacked(uint32_t packed, int origin) {
    return {origin + int(packed & 31), int(packed >> 5 & 63), int(packed >> 11 & 7)};
  }

  int bit;
  int place;  // along the block's zigzag
  int turn;   // in the cycle
};

// A branch takes a GPU longer than a symbol does, so symbols are skipped in groups without any.
constexpr int kSymbolsInGroup = 6;

// Skips the symbols that start before the bit `end`, and returns how many blocks they finished.
// `goes_on(ends_block, finished, bit)` is asked after each symbol.
template <class Words, class GoesOn>
JAXOPS_ANYWHERE int skip_symbols(Words words, const Lookup* lookups, Cycle cycle, State& state,
                                 int end, GoesOn goes_on) {
  Bits bits(words, state.bit);
  int place = state.place, finished = 0;
  uint32_t chroma = cycle.chroma >> state.turn;
  const Lookup* for_ac = lookups + 1 + 2 * (chroma & 1);
  while (bits.at < end) {
    const Lookup* lookup = for_ac - (place == 0);
    Symbol symbol = lookup->find(bits.window());
    JAXOPS_UNROLL
    for (int i = 0; i < kSymbolsInGroup; ++i) {
      // From a long code on, or from the end, the rest of the group does nothing.
      if (i > 0)
        symbol = symbol.packed && bits.at < end ? lookup->find_short(bits.window()) : Symbol{0};
      bits.drop(symbol.bits());
      place += symbol.advance();
      const bool ends_block = place >= 64;
      lookup = ends_block ? lookups + (chroma & 2) : for_ac;
      for_ac = ends_block ? lookup + 1 : for_ac;
      chroma = ends_block ? Cycle::turned(chroma) : chroma;
      place = ends_block ? 0 : place, finished += ends_block;
      end = goes_on(ends_block, finished, bits.at) ? end : 0;
    }
  }
  state = {bits.at, place, (state.turn + finished) % cycle.length};
  return finished;
}

// A piece of the stream, in bits, and of the blocks.
struct Stretch {
  int end;
  int reach;  // No block that it finishes may end later.
  bool ends_interval;
  int first_block;  // the one that it starts in
  int block_limit;  // one past its interval's last
};

// Calls `note(block, bit)` for each block that starts in the stretch or at its end. Returns how
// many it finished, or -1 if the interval has too few bits. What follows an interval's last block
// is ignored.
template <class Words, class Note>
JAXOPS_ANYWHERE int locate_blocks(Words words, const Lookup* lookups, Cycle cycle, State& state,
                                  const Stretch& stretch, Note note) {
  if (!is_within(stretch.first_block, 0, stretch.block_limit - 1)) return 0;
  const int left = stretch.block_limit - stretch.first_block;
  if (state.place == 0) note(stretch.first_block, state.bit);
  const auto goes_on = [&](bool ends_block, int done, int bit) {
    if (ends_block && done < left) note(stretch.first_block + done, bit);
    return done < left;
  };
  const int finished = skip_symbols(words, lookups, cycle, state, stretch.end, goes_on);
  return (finished == left ? state.bit > stretch.reach : stretch.ends_interval) ? -1 : finished;
}

// No image has larger coefficients. Past this, libjpeg's results depend on the processor.
constexpr int kMostCoefficient = 4096;

// A coefficient's place in a block is `column << kColumnShift | 2 * row`: in bytes, for a layout
// in which the threads of a tile have their columns side by side.
constexpr int kColumnShift = 12;

// For each place along the zigzag, its step << 16 | its place in the block. One more catches what
// lies past the end.
struct Steps {
  JAXOPS_ANYWHERE void build(const uint16_t* steps) {
    for (int k = 0, row = 0, column = 0; k < 64; ++k) {
      along_zigzag[k] = uint32_t{steps[k]} << 16 | column << kColumnShift | 2 * row;
      int &falls = (row + column) % 2 ? column : row, &rises = (row + column) % 2 ? row : column;
      if (rises == 7) {
        ++falls;
      } else {
        ++rises, falls -= falls > 0;
      }
    }
    along_zigzag[64] = along_zigzag[63] | 0xffff0000;
  }

  JAXOPS_ANYWHERE int of_dc() const { return along_zigzag[0] >> 16; }

  uint32_t along_zigzag[65];
};

// All that is made of a file's tables.
struct alignas(16) Codes {
  JAXOPS_ANYWHERE void build(const Tables& tables, int worker, int workers) {
    for (int i = 0; i < 4; ++i) lookups[i].build(tables.huffman[i], i % 2 == 0, worker, workers);
    for (int i = workers - 1 - worker; i < 3; i += workers) steps[i].build(tables.steps[i]);
  }

  Lookup lookups[4];
  Steps steps[3];
};

// Reads the difference that a block starts with, and moves `bit` on to its first AC symbol. After
// an invalid code the difference is too large for any image.
JAXOPS_ANYWHERE int read_dc_difference(StoredWords words, const Lookup& lookup, int& bit) {
  const uint32_t window = Bits(words, bit).window();
  const Symbol symbol = lookup.find(window);
  bit += symbol.bits();
  return symbol.advance() == 1 ? symbol.value(window) : 4 * kMostCoefficient;
}

JAXOPS_ANYWHERE bool is_regular_dc(int quantized, int step) {
  return is_within(quantized, -kMostCoefficient, kMostCoefficient) &&
         is_within(quantized * step, -kMostCoefficient, kMostCoefficient);
}

// Calls `store(place, coefficient)` for a block's AC symbols, and returns whether all are regular.
// It reads at most 63 symbols, for which a record's tables leave room.
template <class Store>
JAXOPS_ANYWHERE bool read_ac(StoredWords words, int bit, const Lookup& lookup, const Steps& steps,
                             Store store) {
  Bits bits(words, bit);
  uint32_t seen = 0;
  for (int k = 0; k < 63;) {
    const uint32_t window = bits.window();
    const Symbol symbol = lookup.find(window);
    bits.drop(symbol.bits());
    k += symbol.advance();
    const uint32_t step = steps.along_zigzag[k < 64 ? k : 64];
    const int coefficient = symbol.value(window) * int(step >> 16);
    seen |= uint32_t(coefficient) + kMostCoefficient;
    store(step & 0xffff, coefficient);
  }
  return seen < 2 * kMostCoefficient;
}

}  // namespace jaxops::jpeg
