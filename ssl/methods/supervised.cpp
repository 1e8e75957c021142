// The labeled images alone. With few labels it is the lower bound, and with all of them the upper one.
#include "ssl/method.h"

namespace conmatch {
namespace {

struct Supervised final : Method {
  Tensor loss(Step& s) override { return supervised_loss(s, s.forward({kLabeled})[kLabeled]); }
};

}  // namespace

std::unique_ptr<Method> make_supervised(Setup&) { return std::make_unique<Supervised>(); }

}  // namespace conmatch
