// The band kernels that take medians.
#include "image/band.cuh"

namespace jaxops::image {

static const bool are_listed[] = {
    instances<Reader::kCopy, Layout::kRgb, Work::kMedian>(),
    instances<Reader::kCopyFine, Layout::kRgb, Work::kMedian>(),
    instances<Reader::kCopy, Layout::kOne, Work::kMedian>(),
    instances<Reader::kCopy, Layout::kOneDouble, Work::kMedian>(),
    instances<Reader::kFewTaps, Layout::kRgb, Work::kMedian>(),
    instances<Reader::kManyTapsOfBytes, Layout::kRgb, Work::kMedian>(),
    instances<Reader::kManyTaps, Layout::kRgb, Work::kMedian>(),
    instances<Reader::kManyTaps, Layout::kOne, Work::kMedian>(),
};

}  // namespace jaxops::image
