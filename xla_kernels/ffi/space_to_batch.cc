// Handlers for space_to_batch and batch_to_space. `before` is the padding, or the crop, at the
// start of each spatial axis; that at the end follows from the shapes.
#include "kernels/space_to_batch/space_to_batch.h"

#include "ffi/handler.h"

namespace jaxops {
namespace {

using Sizes = ffi::Span<const int64_t>;

cudaError_t run(cudaStream_t stream, int64_t batch_rank, Sizes block, Sizes before,
                const ffi::AnyBuffer& space, const ffi::AnyBuffer& batch, bool to_batch) {
  const int rank = block.size();
  require(rank <= space_batch::kMaxSpatialAxes && before.size() == block.size(),
          "a block and a padding for each spatial axis");
  require(space.element_type() == batch.element_type(), "a result of the operand's dtype");
  const int64_t first = batch_rank + 1;
  const int64_t pixel = extent(space, first + rank, rank_of(space));
  space_batch::Move move = {static_cast<char*>(space.untyped_data()),
                            static_cast<char*>(batch.untyped_data()),
                            to_batch,
                            extent(space, 0, batch_rank),
                            extent(space, batch_rank, first),
                            pixel * element_bytes(space),
                            rank};
  int64_t padded_size = move.examples * move.images * pixel;
  for (int a = 0; a < rank; ++a) {
    const auto& axis = move.axes[a] = {extent(space, first + a, first + a + 1), before[a], block[a],
                                       extent(batch, first + a, first + a + 1)};
    require(
        axis.block > 0 && axis.before >= 0 && axis.before + axis.size <= axis.blocks * axis.block,
        "blocks that cover the space");
    padded_size *= axis.blocks * axis.block;
  }
  require(padded_size == size_of(batch), "a batch of the padded size");
  return padded_size == 0 ? cudaSuccess : run_move(stream, move);
}

cudaError_t space_to_batch(cudaStream_t stream, int64_t batch_rank, Sizes block, Sizes before,
                           ffi::AnyBuffer space, ffi::Result<ffi::AnyBuffer> batch) {
  return run(stream, batch_rank, block, before, space, *batch, true);
}

cudaError_t batch_to_space(cudaStream_t stream, int64_t batch_rank, Sizes block, Sizes before,
                           ffi::AnyBuffer batch, ffi::Result<ffi::AnyBuffer> space) {
  return run(stream, batch_rank, block, before, *space, batch, false);
}

auto bind_move() {
  return bind()
      .Attr<Sizes>("block")
      .Attr<Sizes>("before")
      .Arg<ffi::AnyBuffer>()
      .Ret<ffi::AnyBuffer>();
}

JAXOPS_HANDLER(space_to_batch, bind_move());
JAXOPS_HANDLER(batch_to_space, bind_move());

}  // namespace
}  // namespace jaxops
