// A stream is a queue that runs as late as it may: only when the host waits for it, and only that far.
// No stream waits for another, not even for the default one.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace conmatch::emulator {

using Work = std::function<void()>;

// Adds to the stream's queue, or to its graph while it is being captured. Work may touch device memory.
cudaError_t enqueue(cudaStream_t stream, Work work);

bool is_capturing(cudaStream_t stream);

// For calls that allocate or wait. While any stream is being captured, fails and spoils the capture.
cudaError_t forbid_during_capture(const char* call);

void finish_all_streams();

}  // namespace conmatch::emulator
