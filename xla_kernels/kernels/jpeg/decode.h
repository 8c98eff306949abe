// The launcher that takes packed files to upright, padded images.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/jpeg/record.h"

namespace jaxops::jpeg {

struct Job {
  const uint32_t* words;  // [shards, capacity]
  const Header* headers;  // [shards, files_in_shard]
  int64_t shards, capacity, files_in_shard;
  uint8_t* images;  // [files, height, width, channels]
  int32_t* sizes;   // [files, 2]
  bool* ok;         // [files]
  int height, width, channels;
  void* workspace;
};

// A shard's workspace has kScratchPerWord words for each of its own, this many for each of its
// files, and as many as for one file more.
constexpr int kWorkspacePerFile = 2688;

cudaError_t decode(cudaStream_t stream, const Job& job);

}  // namespace jaxops::jpeg
