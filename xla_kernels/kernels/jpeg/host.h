// What the host does with JPEGs. None of it needs CUDA.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "kernels/jpeg/record.h"

namespace jaxops::jpeg {

struct PackOptions {
  bool upright;
  int64_t most_pixels;
  int threads = 1;
};

// Makes a file's header, and its record at the start of `record`, which only ever grows. Returns
// false for a file that is left to Pillow: any that is not a plain baseline JPEG in every respect.
bool pack_file(std::string_view file, const PackOptions& options, std::vector<uint32_t>& record,
               Header& header);

struct Source {
  enum { kNone, kPath, kContents } kind;
  std::string_view text;  // A path ends in a zero.
};

// Packs records in any order, and returns the words that they need. If that is more than
// `capacity`, the headers still say which files are left to Pillow: those that are kUnreadable.
int64_t pack_files(const std::vector<Source>& sources, const PackOptions& options, uint32_t* words,
                   int64_t capacity, Header* headers);

// Returns whether the kernels find a JPEG regular. Unless `pixels` is null, it gets the image as
// stored: [height, width, channels].
bool decode_on_host(const Header& header, const uint32_t* words, int64_t capacity, int channels,
                    uint8_t* pixels);

// From the segments' contents after their names. Either may be empty. Returns 0 where Pillow might
// find another.
int orientation_of(std::string_view exif, std::string_view xmp);

}  // namespace jaxops::jpeg
