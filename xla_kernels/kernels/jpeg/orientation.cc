// A photo's orientation, from its EXIF data or else from its XMP.
#include "kernels/jpeg/host.h"

namespace jaxops::jpeg {
namespace {

using namespace std::string_view_literals;

constexpr int kAbsent = -1, kUnsure = 0;

int as_orientation(int64_t number) { return is_within(number, 1, 8) ? number : 1; }

int in_exif(std::string_view tiff) {
  constexpr int kTag = 0x112, kShort = 3, kEntryBytes = 12;
  constexpr int kTypeBytes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8};
  if (tiff.empty()) return kAbsent;
  const bool is_big = tiff.substr(0, 4) == "MM\0*"sv;
  if (tiff.size() < 8 || !(is_big || tiff.substr(0, 4) == "II*\0"sv)) return kUnsure;
  const auto number = [&](uint64_t at, int bytes) {
    uint64_t value = 0;
    for (int i = 0; i < bytes; ++i)
      value = value << 8 | uint8_t(tiff[at + (is_big ? i : bytes - 1 - i)]);
    return value;
  };
  const uint64_t first = number(4, 4) + 2;
  if (first > tiff.size()) return kUnsure;
  const uint64_t end = first + kEntryBytes * number(first - 2, 2);
  if (end > tiff.size()) return kUnsure;
  int found = kAbsent;
  bool is_cut = false;  // Pillow may stop at an entry whose values lie outside.
  for (uint64_t at = first; at < end; at += kEntryBytes) {
    const uint64_t type = number(at + 2, 2), count = number(at + 4, 4);
    if (number(at, 2) == kTag) {
      if (is_cut || found != kAbsent || type != kShort || count != 1) return kUnsure;
      found = as_orientation(number(at + 8, 2));
    }
    const uint64_t bytes = type < std::size(kTypeBytes) ? count * kTypeBytes[type] : 0;
    is_cut |= bytes > 4 && number(at + 8, 4) + bytes > tiff.size();
  }
  return found;
}

int in_xmp(std::string_view text) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t at; (at = text.find(kName)) != text.npos;) {
    text.remove_prefix(at + kName.size());
    const size_t digit = text.substr(0, 2) == "=\"" ? 2
                         : text.substr(0, 1) == ">" ? 1
                                                    : text.size();
    if (digit < text.size() && is_within(text[digit], '0', '9'))
      return as_orientation(text[digit] - '0');
  }
  return 1;
}

}  // namespace

int orientation_of(std::string_view exif, std::string_view xmp) {
  const int found = in_exif(exif);
  return found == kAbsent ? in_xmp(xmp) : found;
}

}  // namespace jaxops::jpeg
