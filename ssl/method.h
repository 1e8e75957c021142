// A method is a loss, written with the ops of engine/ops.h, and the registry of methods by name.
#pragma once

#include "ssl/settings.h"
#include "ssl/step.h"

namespace conmatch {

// Parameters that train at one rate.
struct Group {
  ParameterGroup parameters;
  double lr;
};

// What a method is built from. Settings that it asks for exist; state that it declares is checkpointed.
struct Setup {
  Settings& settings;
  State& state;
  std::map<std::string, Group>& groups;
  RandomKey key;
  int steps, classes, feature_width, unlabeled_images;

  Scope add_group(const std::string& name, double lr) const {
    return {groups.emplace(name, Group{{state.device(), key / name}, lr}).first->second.parameters};
  }
};

// A stretch of the run with one loss, and so with one captured graph.
struct Stage {
  std::string name;
  int steps;
  std::function<Tensor(Step&)> loss;
  std::set<std::string> trains{kNetwork};
};

class Method {
 public:
  virtual ~Method() = default;
  virtual Tensor loss(Step& s) = 0;
  virtual std::vector<Stage> stages(int steps) {
    return {{"training", steps, std::bind_front(&Method::loss, this)}};
  }
  // A score for how likely each row's prediction is to be right, if the method learns one.
  virtual Tensor confidence(const Pass&, const Output&) const { return {}; }
};

// L_sup, which every method has.
inline Tensor supervised_loss(Step& s, const Output& labeled) {
  return s.log("loss_sup", mean(cross_entropy(s.labeled.labels, labeled.logits)));
}

// The two halves of a method in which a weak view teaches a strong one. ConMatch builds on any of these.
class Base {
 public:
  struct Targets {
    Tensor q, weight;
  };

  virtual ~Base() = default;
  // Called once a step, so it may update state.
  virtual Targets targets(Step& s, const Output& weak) = 0;
  // Called once for each strong view.
  virtual Tensor loss(const Targets& targets, const Output& strong) const {
    return mean(cross_entropy(targets.q, strong.logits), targets.weight);
  }
};

using MethodFactory = std::unique_ptr<Method>(Setup&);
using BaseFactory = std::unique_ptr<Base>(Setup&);

// An entry has one factory or the other.
struct MethodEntry {
  const char* name;
  const char* description;
  MethodFactory* make;
  BaseFactory* make_base;
};

std::span<const MethodEntry> methods();
// As the settings `method` and `base` say.
std::unique_ptr<Method> make_method(Setup& setup);
std::unique_ptr<Base> make_base(Setup& setup);

}  // namespace conmatch
