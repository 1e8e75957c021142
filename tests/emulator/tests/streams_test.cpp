// Streams wait for each other only through events, eagerly and in a graph.
#include "tests/emulator/runtime/streams.h"

#include "tests/emulator/tests/device.h"

namespace conmatch::emulator {
namespace {

struct TwoStreams {
  cudaStream_t main = test_stream(), side = nullptr;
  cudaEvent_t event = nullptr;
  cudaGraph_t graph = nullptr;
  std::string log;

  TwoStreams() {
    cudaStreamCreateWithPriority(&side, cudaStreamNonBlocking, -1);
    cudaEventCreate(&event);
  }
  ~TwoStreams() {
    cudaStreamDestroy(side);
    cudaEventDestroy(event);
  }

  cudaError_t order(cudaStream_t first, cudaStream_t second) const {
    cudaEventRecord(event, first);
    return cudaStreamWaitEvent(second, event, 0);
  }

  Work write(char letter) {
    return [this, letter] { log += letter; };
  }

  // The main stream writes a, b and c. The side stream's work lasts from ( to ).
  void queue(bool fork, bool join) {
    enqueue(main, write('a'));
    if (fork) order(main, side);
    enqueue(side, write(')'), write('('));
    enqueue(main, write('b'));
    if (join) order(side, main);
    enqueue(main, write('c'));
  }

  std::string run(bool fork, bool join) {
    queue(fork, join);
    cudaStreamSynchronize(main);
    cudaStreamSynchronize(side);
    return std::exchange(log, "");
  }
};

TEST_CASE_FIXTURE(TwoStreams, "work on a side stream begins as early and ends as late as it may") {
  CHECK(run(true, true) == "a(b)c");
  CHECK(run(false, true) == "(ab)c");
  CHECK(run(true, false) == "a(bc)");
}

TEST_CASE_FIXTURE(TwoStreams, "a graph keeps its branches") {
  cudaGraphExec_t executable = nullptr;
  cudaStreamBeginCapture(main, cudaStreamCaptureModeThreadLocal);
  queue(true, true);
  REQUIRE(cudaStreamEndCapture(main, &graph) == cudaSuccess);
  CHECK(cudaStreamWaitEvent(main, event, 0) == cudaErrorCapturedEvent);
  cudaGraphInstantiate(&executable, graph);
  for (int i = 0; i < 2; ++i) cudaGraphLaunch(executable, main);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  cudaStreamSynchronize(main);
  CHECK(log == "a(b)ca(b)c");
}

TEST_CASE_FIXTURE(TwoStreams, "a capture must join what it forks, and wait for nothing else") {
  cudaStreamBeginCapture(main, cudaStreamCaptureModeThreadLocal);
  queue(true, false);
  CHECK(cudaStreamEndCapture(main, &graph) == cudaErrorStreamCaptureUnjoined);

  cudaStreamBeginCapture(main, cudaStreamCaptureModeThreadLocal);
  CHECK(order(side, main) == cudaErrorStreamCaptureIsolation);
  CHECK(cudaStreamEndCapture(main, &graph) == cudaErrorStreamCaptureInvalidated);

  cudaStreamBeginCapture(main, cudaStreamCaptureModeThreadLocal);
  queue(true, true);
  CHECK(cudaStreamEndCapture(side, &graph) == cudaErrorStreamCaptureUnmatched);
  CHECK(cudaStreamEndCapture(main, &graph) == cudaErrorStreamCaptureInvalidated);
}

}  // namespace
}  // namespace conmatch::emulator
