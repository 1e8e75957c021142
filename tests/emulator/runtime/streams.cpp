// The runtime calls for streams, and for the events and graphs that are recorded on them.
#include "tests/emulator/runtime/streams.h"

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "tests/emulator/device/global_memory.h"
#include "tests/emulator/emulator.h"
#include "tests/emulator/runtime/errors.h"

namespace conmatch::emulator {
namespace {

using Graph = std::vector<Work>;

struct Stream {
  std::deque<Work> queue;
  uint64_t finished = 0;
  std::shared_ptr<Graph> capture;
  const char* spoiled_by = nullptr;

  uint64_t submitted() const { return finished + queue.size(); }

  void run_until(uint64_t count) {
    if (finished >= count) return;
    const DeviceAccess access;
    for (; finished < count; ++finished) {
      queue.front()();
      queue.pop_front();
    }
  }

  void finish() { run_until(submitted()); }
};

struct Event {
  bool timed = true;
  bool captured = false;
  std::shared_ptr<Stream> stream;  // null until recorded
  uint64_t position = 0;
};

// The live objects of one kind. A handle is a number that is never given twice, so a stale one is noticed.
template <class Handle, class Object>
struct Handles {
  std::map<Handle, std::shared_ptr<Object>> live;
  uintptr_t last = 16;  // CUDA gives the lowest stream handles a meaning

  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(++last);  // NOLINT(performance-no-int-to-ptr)
    live[handle] = std::move(object);
    return handle;
  }

  std::shared_ptr<Object> find(Handle handle) const {
    const auto found = live.find(handle);
    return found != live.end() ? found->second : nullptr;
  }
};

struct Objects {
  Handles<cudaStream_t, Stream> streams{{{nullptr, std::make_shared<Stream>()}}};
  Handles<cudaEvent_t, Event> events;
  Handles<cudaGraph_t, Graph> graphs;
  Handles<cudaGraphExec_t, Graph> executables;
};

// Never destroyed, since static objects may use their streams at exit.
Objects& objects() {
  static Objects& objects = *new Objects;
  return objects;
}

cudaError_t no_such(const char* kind) {
  return refuse(cudaErrorInvalidResourceHandle, text("invalid resource handle: no such ", kind));
}

cudaError_t spoiled(const char* call) {
  return refuse(cudaErrorStreamCaptureInvalidated, text("the capture was invalidated by ", call));
}

}  // namespace

cudaError_t enqueue(cudaStream_t handle, Work work) {
  const auto stream = objects().streams.find(handle);
  if (!stream) return no_such("stream");
  if (stream->spoiled_by != nullptr) return spoiled(stream->spoiled_by);
  if (stream->capture) {
    stream->capture->push_back(std::move(work));
  } else {
    stream->queue.push_back(std::move(work));
  }
  return cudaSuccess;
}

bool is_capturing(cudaStream_t handle) {
  const auto stream = objects().streams.find(handle);
  return stream && stream->capture;
}

cudaError_t forbid_during_capture(const char* call) {
  cudaError_t error = cudaSuccess;
  for (const auto& [handle, stream] : objects().streams.live) {
    if (!stream->capture) continue;
    stream->spoiled_by = call;
    error = refuse(cudaErrorStreamCaptureUnsupported, text(call, " is not permitted during capture"));
  }
  return error;
}

void finish_all_streams() {
  for (const auto& [handle, stream] : objects().streams.live) stream->finish();
}

}  // namespace conmatch::emulator

using namespace conmatch::emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned /*flags*/) {
  *handle = objects().streams.add(std::make_shared<Stream>());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  const auto stream = objects().streams.find(handle);
  if (!stream || handle == nullptr) return no_such("stream");
  stream->finish();
  objects().streams.live.erase(handle);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const auto stream = objects().streams.find(handle);
  if (!stream) return no_such("stream");
  if (const cudaError_t error = forbid_during_capture("cudaStreamSynchronize")) return error;
  stream->finish();
  return cudaSuccess;
}

// Every mode is as strict as the global one.
cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode /*mode*/) {
  const auto stream = objects().streams.find(handle);
  if (!stream) return no_such("stream");
  if (handle == nullptr)
    return refuse(cudaErrorStreamCaptureUnsupported, "cannot capture the default stream");
  if (stream->capture) return refuse(cudaErrorIllegalState, "the stream is being captured already");
  stream->capture = std::make_shared<Graph>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const auto stream = objects().streams.find(handle);
  if (!stream) return no_such("stream");
  if (!stream->capture) return refuse(cudaErrorIllegalState, "the stream is not being captured");
  auto captured = std::exchange(stream->capture, nullptr);
  *graph = nullptr;
  if (const char* call = std::exchange(stream->spoiled_by, nullptr)) return spoiled(call);
  *graph = objects().graphs.add(std::move(captured));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t handle,
                                 unsigned long long /*flags*/) {
  auto graph = objects().graphs.find(handle);
  if (!graph) return no_such("graph");
  *executable = objects().executables.add(std::move(graph));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto graph = objects().executables.find(executable);
  if (!graph) return no_such("executable graph");
  if (is_capturing(stream)) return forbid_during_capture("cudaGraphLaunch");
  ++counters().graph_launches;
  return enqueue(stream, [graph] {
    for (const Work& work : *graph) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return objects().graphs.live.erase(graph) == 1 ? cudaSuccess : no_such("graph");
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return objects().executables.live.erase(executable) == 1 ? cudaSuccess : no_such("executable graph");
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  auto event = std::make_shared<Event>();
  event->timed = (flags & cudaEventDisableTiming) == 0;
  *handle = objects().events.add(std::move(event));
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* handle) {
  return cudaEventCreateWithFlags(handle, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return objects().events.live.erase(event) == 1 ? cudaSuccess : no_such("event");
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
  const auto event = objects().events.find(handle);
  const auto stream = objects().streams.find(stream_handle);
  if (!event || !stream) return no_such(event ? "stream" : "event");
  *event = {event->timed, stream->capture != nullptr, stream, stream->submitted()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  const auto event = objects().events.find(handle);
  if (!event) return no_such("event");
  if (const cudaError_t error = forbid_during_capture("cudaEventSynchronize")) return error;
  if (event->captured) return refuse(cudaErrorCapturedEvent, "the event was last recorded during capture");
  if (event->stream) event->stream->run_until(event->position);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t handle : {start, end}) {
    const auto event = objects().events.find(handle);
    if (!event || !event->stream || !event->timed) return no_such("recorded event with timing");
    if (event->captured) return refuse(cudaErrorCapturedEvent, "the event was last recorded during capture");
    if (event->stream->finished < event->position)
      return refuse(cudaErrorNotReady, "the event is still ahead");
  }
  *milliseconds = 10;  // a constant, so that choices by timing tie and tests repeat
  return cudaSuccess;
}
