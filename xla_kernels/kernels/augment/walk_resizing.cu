// The stages that walk and resize bytes.
#include "kernels/augment/walk.cuh"

namespace jaxops::augment {

cudaError_t walk_resizing(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  const auto run = stage.channels == 1           ? walk<ResizingReader<1, false>>
                   : stage.in.column_stride == 1 ? walk<ResizingReader<3, true>>
                                                 : walk<ResizingReader<3, false>>;
  return run(stream, stage, workspace);
}

}  // namespace jaxops::augment
