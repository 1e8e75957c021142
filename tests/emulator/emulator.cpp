#include "tests/emulator/emulator.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tests/emulator/device/faults.h"

namespace conmatch::emulator {
namespace {

WarpOrder order_from_environment() {
  const char* value = std::getenv("CONMATCH_WARP_ORDER");
  const std::string_view name = value != nullptr ? value : "shuffled";
  if (name == "forward") return WarpOrder::kForward;
  if (name == "reversed") return WarpOrder::kReversed;
  if (name == "shuffled") return WarpOrder::kShuffled;
  die("CONMATCH_WARP_ORDER must be forward, reversed or shuffled, not '%s'", value);
}

WarpOrder& chosen_order() {
  static WarpOrder order = order_from_environment();
  return order;
}

Counters totals;
bool faulty_cudnn = false;

[[gnu::destructor]] void report() {
  if (std::getenv("CONMATCH_EMULATOR_REPORT") == nullptr) return;
  std::fprintf(stderr, "emulator: launches=%" PRId64 " graph_launches=%" PRId64 " mma=%" PRId64 "\n",
               totals.launches, totals.graph_launches, totals.mma);
}

}  // namespace

WarpOrder warp_order() { return chosen_order(); }
void set_warp_order(WarpOrder order) { chosen_order() = order; }

Counters& counters() { return totals; }

bool cudnn_is_faulty() { return faulty_cudnn; }
void set_cudnn_faulty(bool faulty) { faulty_cudnn = faulty; }

}  // namespace conmatch::emulator
