// The supervised start trains the network to ignore every op. Where its answers still change under one,
// that op erases what tells the classes apart, and a pseudo-label would be wrong for the view that it
// teaches. The labeled images cannot show this, because the network has memorised them under every op.
#include "ssl/op_choice.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/collectives.h"
#include "ssl/learner.h"

namespace conmatch {
namespace {

constexpr const char* kOpNames =
    "autocontrast brightness color contrast equalize identity posterize rotate sharpness shear_x shear_y "
    "solarize translate_x translate_y";

// An op stays if it keeps this share of the answers that a weak view keeps, beyond chance. A grey image has
// nothing but its tones, so ops that change those must keep more. On colour photos they are slow to learn,
// and help.
constexpr double kLeastKept = 0.35, kLeastKeptOfTones = 0.85;
// A network whose weak views agree less than this has learned too little to judge.
constexpr double kLeastAgreement = 0.4;
// Autocontrast keeps every shape. Where it keeps less than this of grey images, the class lies in the
// surface. The other ops then harm too, though the network learns to hide it: they blur or resample the
// grain, and cut off small marks.
constexpr double kLeastKeptOfShapes = 0.7;

int parse_ops(std::string list) {
  const std::vector<std::string> names = words_of(kOpNames);
  std::ranges::replace_if(
      list, [](char c) { return c == ',' || c == '+'; }, ' ');
  int set = 0;
  for (const std::string& word : words_of(list)) {
    const auto found = std::ranges::find(names, word);
    require<UsageError>(found != names.end(), "augment_ops has no '", word, "'; the nearest is '",
                        nearest(word, names), "', and the choices are all, auto, or some of ", joined(names));
    set |= 1 << (found - names.begin());
  }
  require<UsageError>(set != 0, "augment_ops names no operation; identity leaves Cutout alone");
  return set | kCutoutBit;
}

// Returns Cohen's kappa: the share of equal answers, on a scale from chance to all.
double agreement(const Predictions& a, const Predictions& b) {
  const auto count = static_cast<double>(a.guess.size());
  std::vector<double> shares(a.classes);
  for (const int guess : a.guess) shares[guess] += 1 / count;
  double equal = 0;
  double by_chance = 0;
  for (size_t i = 0; i < a.guess.size(); ++i) {
    equal += (a.guess[i] == b.guess[i] ? 1 : 0) / count;
    by_chance += shares[b.guess[i]] / count;
  }
  return (equal - by_chance) / std::max(1 - by_chance, 1e-6);
}

bool changes_tones(ImageOp op) {
  return (op <= ImageOp::kPosterize && op != ImageOp::kIdentity && op != ImageOp::kColor) ||
         op == ImageOp::kSolarize;
}

bool is_grey(const ImageSet& set) {
  return set.channels == 1 || std::ranges::all_of(set.images, [&](const uint8_t* image) {
           for (size_t at = 0; at < set.image_bytes(); at += 3) {
             if (image[at] != image[at + 1] || image[at] != image[at + 2]) return false;
           }
           return true;
         });
}

void keep_harmless_ops(const Learner& learner, const Tensor& op_set) {
  const ImageSet& train = learner.data().train;
  std::vector<int> sample(std::min(train.size(), std::clamp(learner.steps() / 8, 128, 512)));
  for (int k = 0; k < std::ssize(sample); ++k) sample[k] = shuffled(RandomKey{} / "ops", 0, k, train.size());
  const ImageSet images = train.subset(sample);

  const Classifier ema = learner.classifier();
  const Predictions clean = ema.predict(images);
  Augmenter one_op = ema.augmenter;
  one_op.ops = 1;
  const auto kept_under = [&](int op) {
    one_op.op_set = Tensor::from_host(ema.device, {1}, std::vector{1 << op});
    const Classifier probe{ema.device, ema.network, one_op, {}, ema.parameters};
    return agreement(clean, probe.predict(images, {.strength = Strength::kStrong}));
  };
  std::vector<double> kept_by(kRandAugmentOps);
  for (int op = 0; op < kRandAugmentOps; ++op) kept_by[op] = kept_under(op);
  const double by_weak = kept_by[static_cast<int>(ImageOp::kIdentity)];
  const bool has_only_tones = is_grey(images);
  int set = kAllOps;
  std::vector<std::string> left_out;
  for (int op = 0; const std::string& name : words_of(kOpNames)) {
    const double kept = kept_by[op];
    const double least =
        has_only_tones && changes_tones(static_cast<ImageOp>(op)) ? kLeastKeptOfTones : kLeastKept;
    if (by_weak >= kLeastAgreement && kept < least * by_weak) {
      set &= ~(1 << op);
      left_out.push_back(fmt::format("{} (keeps {:.0f}%)", name, 100 * std::max(0.0, kept / by_weak)));
    }
    ++op;
  }
  const bool is_surface = has_only_tones && by_weak >= kLeastAgreement &&
                          kept_by[static_cast<int>(ImageOp::kAutocontrast)] < kLeastKeptOfShapes * by_weak;
  if (is_surface) set = parse_ops("identity");
  op_set.write(std::as_bytes(std::span(&set, 1)));
  if (ranks_of(ema.device).rank != 0) return;
  post_message({Message::kInfo,
                left_out.empty()
                    ? "no operation of RandAugment is seen to erase the class, so all stay"
                    : "these operations change the predicted class, and are left out: " + joined(left_out)});
  if (is_surface)
    post_message(
        {Message::kInfo, "so the classes differ in their surface, and of the rest only Cutout stays"});
}

}  // namespace

Tensor op_set_for(MethodContext& context) {
  const std::string choice = context.settings.get(setting::kAugmentOps);
  if (choice == "all") return {};
  if (choice == "auto") return context.state.declare(setting::kAugmentOps.key, {1}, kAllOps);
  return Tensor::from_host(context.state.device(), {1}, std::vector{parse_ops(choice)});
}

// Those ops harm the labeled images' training too, so the choice does not wait for the unlabeled stage.
void choose_ops_if_due(const Learner& learner, int step) {
  const Stage& first = learner.stages().front();
  if (step == 0 || step != first.steps / 3 || first.name != kSupervisedStage) return;
  if (learner.state().all().contains(setting::kAugmentOps.key))
    keep_harmless_ops(learner, learner.augmenter().op_set);
}

}  // namespace conmatch
