// The band kernels that resize bytes with few taps.
#include "image/band.cuh"

namespace jaxops::image {

static const bool are_listed[] = {
    instances<Reader::kFewTaps, Layout::kRgb, kWrite, kSum, kSliding, kRing>(),
    instances<Reader::kFewTapsOfPlanes, Layout::kRgb, kWrite, kSum, kSliding>(),
    instances<Reader::kFewTaps, Layout::kOne, kWrite, kSum, kSliding>(),
    instances<Reader::kFewTaps, Layout::kRgba, kWrite>(),
};

}  // namespace jaxops::image
