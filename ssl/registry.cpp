#include <algorithm>

#include "ssl/method.h"

namespace conmatch {

MethodFactory make_conmatch_p, make_conmatch_np, make_supervised;
BaseFactory make_fixmatch, make_flexmatch;

std::span<const MethodEntry> methods() {
  static constexpr MethodEntry kMethods[] = {
      {"conmatch-p", "ConMatch with a learned confidence (Kim et al. 2022)", make_conmatch_p, nullptr},
      {"conmatch-np", "ConMatch with confidence from similarity to the weak view", make_conmatch_np, nullptr},
      {"flexmatch", "FixMatch with a threshold for each class (Zhang et al. 2021)", nullptr, make_flexmatch},
      {"fixmatch", "Confident guesses on a weak view label a strong one (Sohn et al. 2020)", nullptr,
       make_fixmatch},
      {"supervised", "The labeled images alone: the baseline", make_supervised, nullptr},
  };
  return kMethods;
}

namespace {

// A base as a method in its own right.
class WeakToStrong final : public Method {
 public:
  WeakToStrong(Setup& setup, BaseFactory* make)
      : base_(make(setup)), lambda_u_(setup.settings.real("lambda_u", 1)) {}

  Tensor loss(Step& s) override {
    const Joint out = s.forward({kLabeled, kWeak, kStrong});
    const Tensor l_sup = supervised_loss(s, out[kLabeled]);
    return l_sup + lambda_u_ * s.log("loss_u", base_->loss(base_->targets(s, out[kWeak]), out[kStrong]));
  }

 private:
  std::unique_ptr<Base> base_;
  double lambda_u_;
};

const MethodEntry& choose(Settings& settings, const std::string& key, const std::string& fallback,
                          bool bases_only) {
  std::vector<std::string> names;
  for (const MethodEntry& entry : methods()) {
    if (!bases_only || entry.make_base != nullptr) names.emplace_back(entry.name);
  }
  const std::string name = settings.choice(key, fallback, names);
  return *std::ranges::find_if(methods(), [&](const MethodEntry& entry) { return entry.name == name; });
}

}  // namespace

std::unique_ptr<Method> make_method(Setup& setup) {
  const MethodEntry& entry = choose(setup.settings, "method", "conmatch-p", false);
  return entry.make != nullptr ? entry.make(setup) : std::make_unique<WeakToStrong>(setup, entry.make_base);
}

std::unique_ptr<Base> make_base(Setup& setup) {
  return choose(setup.settings, "base", "flexmatch", true).make_base(setup);
}

}  // namespace conmatch
