// The stages that walk and don't filter.
#include "kernels/augment/walk.cuh"

namespace jaxops::augment {

cudaError_t walk_copying(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  return (stage.channels == 3 ? walk<CopyingReader<3>> : walk<CopyingReader<1>>)(stream, stage,
                                                                                 workspace);
}

}  // namespace jaxops::augment
