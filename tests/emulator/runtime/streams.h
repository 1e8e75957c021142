// A stream is a queue that runs as late as it may: only when the host waits for it, and only that far.
// No stream waits for another, not even for the default one, unless an event tells it to.
#pragma once

#include <cuda_runtime_api.h>

#include "tests/emulator/runtime/queue.h"

namespace conmatch::emulator {

// Adds to the stream's queue, or to its graph while it is being captured. Work may touch device memory.
// If it throws an Error, no more work runs, and every later wait fails with that message.
// `begin` is for work that takes a while: it runs as early as it may, even ahead of other streams.
cudaError_t enqueue(cudaStream_t stream, Work work, Work begin = {});

bool is_capturing(cudaStream_t stream);

// For calls that allocate or wait. While any stream is being captured, fails and spoils the capture.
cudaError_t forbid_during_capture(const char* call);

void finish_all_streams();

}  // namespace conmatch::emulator
