#include "engine/tape.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "engine/collectives.h"
#include "engine/ops.h"

namespace conmatch {

struct Node {
  std::vector<Origin> inputs;
  std::vector<std::pair<Shape, DType>> outputs;
  Pullback pullback;
  Tensor destination;
  uint64_t time = ++clock;  // an op is always younger than its inputs

  static inline std::atomic<uint64_t> clock = 0;
};

namespace {

// One walk back along the tape, youngest op first.
class Sweep final : Backward {
 public:
  // With `targets`, only the ops that lead to them run, and the tape is kept.
  Sweep(const std::vector<Tensor>& outputs, const std::vector<Tensor>& seeds,
        const std::vector<Tensor>* targets, const Listener& listener = {})
      : device_(outputs.at(0).device()), keep_(targets != nullptr) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      require_shape("backward", seeds.at(i), outputs[i].shape());
      if (is_constant(outputs[i])) continue;
      collect(outputs[i].origin.node.get());
      accumulate(key(outputs[i].origin), seeds[i]);
    }
    if (keep_) {
      for (const Tensor& target : *targets)
        kept_.insert(key(target.origin)), wanted_.insert(target.origin.node.get());
    }
    for (const auto& [time, node] : nodes_) {
      if (!keep_ || feeds_wanted(*node)) wanted_.insert(node);
    }
    // Parameters are older than all ops, but each is visited right after its oldest user.
    std::vector<Node*> order;
    std::set<const Node*> placed;
    for (const auto& [time, node] : nodes_) {
      for (const Origin& input : node->inputs) {
        if (input.node && input.node->destination && placed.insert(input.node.get()).second)
          order.push_back(input.node.get());
      }
      if (!node->destination || nodes_.size() == 1) order.push_back(node);
      if (node->destination && listener.expect) listener.expect(node->destination);
    }
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
      visit(**node);
      if ((*node)->destination && listener.done) listener.done((*node)->destination);
    }
  }

  Tensor gradient_of(const Origin& origin) const {
    const auto found = gradients_.find(key(origin));
    return found != gradients_.end() ? found->second : Tensor();
  }

 private:
  using Key = std::pair<const Node*, int>;
  static Key key(const Origin& origin) { return {origin.node.get(), origin.output}; }

  void collect(Node* node) {
    if (node == nullptr || !nodes_.emplace(node->time, node).second) return;
    for (const Origin& input : node->inputs) collect(input.node.get());
  }

  void accumulate(const Key& tensor, const Tensor& gradient) {
    Tensor& sum = gradients_[tensor];
    sum = sum ? add_gradients(sum, gradient) : gradient;
  }

  bool feeds_wanted(const Node& node) const {
    return std::ranges::any_of(
        node.inputs, [&](const Origin& input) { return input.node && wanted_.contains(input.node.get()); });
  }

  void visit(Node& node) {
    node_ = &node;
    bool reached = false;
    for (size_t i = 0; i < node.outputs.size(); ++i) reached = reached || dy(static_cast<int>(i));
    if (reached && feeds_wanted(node)) {
      require(node.pullback != nullptr, "backward: this tape has been used up");
      node.pullback(*this);
      for (const auto& [input, gradient] : std::exchange(results_, {})) accumulate(input, gradient);
    }
    if (!keep_) {
      if (reached && node.destination && dy(0).memory() != node.destination.memory())
        node.destination.copy_from(dy(0));
      node.pullback = nullptr;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (const Key output{&node, i}; !kept_.contains(output)) gradients_.erase(output);
    }
  }

  Tensor dy(int output) const override {
    const auto found = gradients_.find({node_, output});
    return found != gradients_.end() ? found->second : Tensor();
  }

  bool wants(int input) const override {
    const Node* source = node_->inputs[input].node.get();
    return source != nullptr && wanted_.contains(source);
  }

  Tensor dx(int input) override {
    if (!wants(input)) return {};
    const Origin& origin = node_->inputs[input];
    const auto& [shape, type] = origin.node->outputs[origin.output];
    const bool in_place = !keep_ && origin.node->destination && claimed_.insert(origin.node.get()).second;
    Tensor gradient = in_place ? origin.node->destination : Tensor::empty(device_, shape, type);
    pass(input, gradient);
    return gradient;
  }

  void pass(int input, const Tensor& gradient) override {
    if (wants(input)) results_.emplace_back(key(node_->inputs[input]), gradient);
  }

  Tensor take_so_far(int input) override {
    return wants(input) ? std::exchange(gradients_[key(node_->inputs[input])], {}) : Tensor();
  }

  Device& device_;
  bool keep_;
  std::map<uint64_t, Node*> nodes_;
  std::set<const Node*> wanted_, claimed_;
  std::set<Key> kept_;
  std::map<Key, Tensor> gradients_;
  Node* node_ = nullptr;                         // the op that is running
  std::vector<std::pair<Key, Tensor>> results_;  // and what it has produced
};

Tensor share_of(const Tensor& loss) {
  return filled(loss.device(), {1}, 1.0F / static_cast<float>(ranks_of(loss.device()).count));
}

}  // namespace

std::vector<Tensor> record_many(std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                                Pullback pullback) {
  if (std::ranges::all_of(inputs, is_constant)) return outputs;
  const auto node = std::make_shared<Node>();
  node->pullback = std::move(pullback);
  for (const Tensor& input : inputs) node->inputs.push_back(input.origin);
  for (Tensor& output : outputs) {
    output.origin = {node, static_cast<int>(node->outputs.size())};
    node->outputs.emplace_back(output.shape(), output.type());
  }
  return outputs;
}

Tensor record(const Tensor& output, const std::vector<Tensor>& inputs, Pullback pullback) {
  return record_many({output}, inputs, std::move(pullback)).front();
}

Tensor variable(Tensor value, const Tensor& destination) {
  value.origin = {std::make_shared<Node>()};
  value.origin.node->outputs.emplace_back(value.shape(), value.type());
  value.origin.node->destination = destination;
  return value;
}

Tensor detach(Tensor value) {
  value.origin = {};
  return value;
}

void backward(const Tensor& loss, const Listener& listener) {
  const Sweep sweep({loss}, {share_of(loss)}, nullptr, listener);
}

std::vector<Tensor> grad(const Tensor& loss, const std::vector<Tensor>& inputs) {
  return grad({loss}, {share_of(loss)}, inputs);
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& seeds,
                         const std::vector<Tensor>& inputs) {
  const Sweep sweep(outputs, seeds, &inputs);
  std::vector<Tensor> gradients;
  for (const Tensor& input : inputs) {
    require(!is_constant(input), "grad: an input is a constant; make it a variable before it is used");
    Tensor& gradient = gradients.emplace_back(sweep.gradient_of(input.origin));
    if (!gradient) (gradient = input.empty_like()).zero();
  }
  return gradients;
}

}  // namespace conmatch
