// The test vectors, through the code that training uses. tests/vectors/README.md says where they come from.
#include <nlohmann/json.hpp>

#include "ssl/evaluation.h"
#include "ssl/methods/conmatch.h"
#include "tests/support/support.h"
#include "tools/bench/op_table.h"

namespace conmatch {
namespace {

using nlohmann::json;
using Values = std::vector<float>;

template <class T = float>
std::vector<T> flat(const json& value) {
  if (!value.is_array()) return {value.get<T>()};
  std::vector<T> all;
  for (const json& item : value) std::ranges::copy(flat<T>(item), std::back_inserter(all));
  return all;
}

const json& losses() {
  static const json file = json::parse(read_file(vectors_file("losses.json")));
  return file;
}

void check_close(const std::string& key, const Values& got, const json& wanted) {
  const std::vector<double> want = flat<double>(wanted);
  const double absolute = losses()["tolerance"]["float32"]["abs"],
               relative = losses()["tolerance"]["float32"]["rel"];
  INFO(key);
  REQUIRE(got.size() == want.size());
  for (size_t i = 0; i < got.size(); ++i) {
    INFO("element ", i, ": ", got[i], " for ", want[i]);
    CHECK(std::abs(got[i] - want[i]) <= absolute + relative * std::abs(want[i]));
  }
}

void for_cases(const std::set<std::string>& methods, const std::function<void(const json&)>& body) {
  for (const json& test : losses()["cases"]) {
    if (!methods.contains(test["method"])) continue;
    INFO(test["name"].get<std::string>());
    body(test);
  }
}

// In place of the network: the case's logits and features, whatever the images.
struct GivenOutput final : Network {
  Output output;
  Output operator()(const Pass&, const Tensor&) const override { return output; }
  int feature_width() const override { return 1; }
};

class MethodCase {
 public:
  MethodCase(Device& device, const json& test) : device_(device), state_(device), name_(test["method"]) {
    json params = test["params"];
    REQUIRE(params.value("eps", 1e-8) == 1e-8);
    params.erase("eps");
    const bool estimator_alone = name_ == "conmatch_p" && params["lambda_sup"] == 0 &&
                                 params["lambda_un"] == 0 && params["lambda_ccr"] == 0 &&
                                 params["base"] == "fixmatch";
    std::map<std::string, std::string> renamed{{"tau", "threshold"}, {"warmup", "threshold_warmup"}};
    if (estimator_alone) renamed["lambda_conf"] = "lambda_conf_early";
    Table given{{"method", name_ == "conmatch_np" ? "conmatch-np" : name_}};
    if (name_.starts_with("conmatch")) given["ramp"] = "0";
    if (name_ == "conmatch_p") given.erase("method");
    for (const auto& [key, value] : params.items()) {
      given[renamed.contains(key) ? renamed[key] : key] =
          value.is_string() ? value.get<std::string>() : value.dump();
    }

    const json& first = test["steps"][0];
    const json selected = test["state"].value("selected", first["out"].value("selected", json::array({0})));
    Settings settings(given);
    Setup setup{settings, state_,
                groups_,  {},
                100,      static_cast<int>(first["in"]["z_x"][0].size()),
                1,        static_cast<int>(selected.size())};
    method_ = name_ == "conmatch_p"
                  ? make_conmatch_p_with(setup, [this](const Pass&, const Output&) { return a_; })
                  : make_method(setup);
    settings.reject_unknown();
    stage_ = estimator_alone ? method_->stages(100)[1] : method_->stages(100).back();
    if (test["state"].contains("selected")) state_[kSelected].copy_from(tensor<int>(selected));
  }

  void check_step(const json& in, const json& out) {
    const std::vector<std::string> views = in.contains("z_s") ? std::vector<std::string>{"x", "w", "s"}
                                                              : std::vector<std::string>{"x", "w", "i", "j"};
    const int width = in.contains("f_w") ? static_cast<int>(in["f_w"][0].size()) : 1;
    std::vector<int> sizes;
    Values z, f, a;
    for (const std::string& view : views) {
      const size_t rows = sizes.emplace_back(static_cast<int>(in["z_" + view].size()));
      std::ranges::copy(flat(in["z_" + view]), std::back_inserter(z));
      std::ranges::copy(flat(in.value("f_" + view, json(Values(rows * width, 1)))), std::back_inserter(f));
      for (const double c : flat<double>(in.value("c_" + view, json(Values(rows, 0.5)))))
        a.push_back(static_cast<float>(std::log(c / (1 - c))));
    }
    const int rows = static_cast<int>(a.size());
    GivenOutput network;
    network.output = {variable(Tensor::from_host(device_, {rows, width}, f)),
                      variable(Tensor::from_host(device_, {rows, static_cast<int>(z.size()) / rows}, z))};
    a_ = variable(Tensor::from_host(device_, {rows}, a));

    const auto images = [&](int count) { return Tensor::lasting(device_, {count, 8, 8, 1}, DType::kU8); };
    const Augmenter augmenter{{{0}, {1}}, DType::kF32, true};
    Step s{network,
           augmenter,
           {},
           Tensor::lasting(device_, {1}, DType::kI32),
           {{}, tensor<int>(in["y"]), images(sizes[0])},
           {in.contains("index") ? tensor<int>(in["index"]) : Tensor(), {}, images(sizes[1])},
           stage_.trains,
           {}};
    const Tensor loss = s.show("loss", stage_.loss(s));

    const Tensors gradients = grad(loss, {network.output.logits, a_, network.output.features});
    const Tensors dz = split(gradients[0], sizes), da = split(gradients[1], sizes);
    std::map<std::string, Values> got;
    for (const auto& [name, shown] : s.shown) got[name] = read_as_floats(shown);
    for (size_t v = 0; v < views.size(); ++v)
      got["grad_z_" + views[v]] = dz[v].read(), got["grad_c_" + views[v]] = da[v].read();
    got["mask"] = got["mask_rate"], got["thresholds"] = got["threshold"],
    got["c_gt"] = got["labeled_accuracy"];
    if (out.contains("selected")) got["selected"] = read_as_floats(state_[kSelected]);

    for (const auto& [key, want] : out.items()) {
      if (key.starts_with("grad_c_")) {  // ours is for the logit
        const std::vector<double> c = flat<double>(in[key.substr(5)]);
        for (size_t i = 0; i < c.size(); ++i) got[key][i] /= static_cast<float>(c[i] * (1 - c[i]));
      }
      check_close(key, got.at(key), want);
    }
    for (const auto& [key, values] : got) {
      if (key.starts_with("grad_") && !out.contains(key)) check_close(key, values, Values(values.size(), 0));
    }
    check_close("grad_f", gradients[2].read(), Values(f.size(), 0));
  }

 private:
  static constexpr const char* kSelected = "flexmatch/selected";

  template <class T>
  Tensor tensor(const json& values) {
    return Tensor::from_host(device_, {static_cast<int>(values.size())}, flat<T>(values));
  }

  Device& device_;
  State state_;
  std::string name_;
  std::map<std::string, Group> groups_;
  std::unique_ptr<Method> method_;
  Stage stage_{};
  Tensor a_;
};

Values value_at(Device& device, const Schedule& schedule, int step) {
  return scheduled(schedule, Tensor::from_host<int>(device, {1}, {step})).read();
}

TEST_SUITE("vectors") {
  TEST_CASE("losses, gradients and state of the methods") {
    Device device(open_tested());
    int steps = 0;
    for_cases({"fixmatch", "flexmatch", "conmatch_np", "conmatch_p"}, [&](const json& test) {
      MethodCase method(device, test);
      for (const json& step : test["steps"]) method.check_step(step["in"], step["out"]), ++steps;
    });
    CHECK(steps > 0);
  }

  TEST_CASE("SGD and the moving average") {
    Device device(open_tested());
    for_cases({"sgd_ema"}, [&](const json& test) {
      const json& params = test["params"];
      ParameterGroup group(device, {});
      std::map<std::string, const Parameter*> parameters;
      for (const auto& [name, values] : test["state"]["theta"].items()) {
        const auto next = [all = flat(values), i = 0](Random&) mutable { return all[i++]; };
        parameters[name] = &group.add(name, {static_cast<int>(values.size())}, next);
      }
      group.allocate();
      State state(device);
      group.register_in(state, "");
      for (const json& step : test["steps"]) {
        Tensor loss = filled(device, {1}, 0);  // whose gradient is the given one
        for (const auto& [name, parameter] : parameters) {
          const Tensor gradient =
              Tensor::from_host(device, parameter->live.shape(), flat(step["in"]["grad"][name]));
          loss = loss + static_cast<double>(gradient.elements()) * mean(parameter->live, gradient);
        }
        backward(loss);
        const Tensor lr = scheduled(Schedule::cosine(params["lr0"], 0, params["K"]),
                                    Tensor::from_host<int>(device, {1}, {step["in"]["t"]}));
        const Tensor rate = filled(device, {1}, static_cast<float>(1 - params["ema_decay"].get<double>()));
        sgd_and_average(group.flat(), {lr, rate, params["momentum"], params["weight_decay"]});
        check_close("lr", lr.read(), step["out"]["lr"]);
        for (const auto& [key, prefix] :
             {std::pair("theta", "/live/"), {"velocity", "/velocity/"}, {"ema", "/average/"}}) {
          for (const auto& [name, want] : step["out"][key].items())
            check_close(prefix + name, state[prefix + name].read(), want);
        }
      }
    });
  }

  TEST_CASE("schedules") {
    Device device(open_tested());
    for_cases({"schedule"}, [&](const json& test) {
      const json &params = test["params"], &step = test["steps"][0];
      if (params["function"] != "lin" && params["function"] != "lr_cosine") return;
      const Schedule schedule = params["function"] == "lin"
                                    ? Schedule::ramp(1, params["R"])
                                    : Schedule::cosine(params["lr0"], params["W"], params["K"]);
      for (size_t i = 0; i < step["in"]["x"].size(); ++i)
        check_close("value", value_at(device, schedule, step["in"]["x"][i]), step["out"]["value"][i]);
    });
    CHECK(value_at(device, Schedule::averaging(0.001, 1 << 20), 3)[0] == 0.25F);
    CHECK(value_at(device, Schedule::averaging(0.001, 1 << 20), 5000)[0] == 0.001F);
    CHECK(value_at(device, Schedule::averaging(0.001, 2000), 1000)[0] == 0.01F);
  }

  TEST_CASE("the area under the ROC curve") {
    for_cases({"confidence_metrics"}, [&](const json& test) {
      const json &in = test["steps"][0]["in"], &out = test["steps"][0]["out"];
      std::vector<bool> right(in["y"].size());
      for (size_t i = 0; i < right.size(); ++i) right[i] = in["y"][i] == in["pseudo"][i];
      check_close("auc", {static_cast<float>(area_under_roc(flat(in["c"]), right).value_or(NAN))},
                  out["auc"]);
    });
    CHECK(!area_under_roc({1, 2}, {true, true}));
  }

  TEST_CASE("augmentation gives Pillow's bytes") {
    Device device(open_tested());
    const Arrays arrays = Safetensors::read(vectors_file("augment.safetensors")).arrays;
    const Augmenter unscaled{{{0, 0, 0}, Values(3, 1 / 255.0F)}, DType::kF32, true};
    int cases = 0;
    for (const auto& entry : arrays) {
      if (!entry.first.ends_with(".input")) continue;
      const std::string image = entry.first.substr(0, entry.first.rfind('.'));
      const Array &ops = arrays.at(image + ".ops"), &args = arrays.at(image + ".args"),
                  &want = arrays.at(image + ".output");
      const int count = want.shape[0];
      REQUIRE(ops.shape == Shape{count, std::tuple_size_v<EditList>});
      std::vector<std::byte> copies, edits;
      for (int k = 0; k < count; ++k) std::ranges::copy(entry.second.bytes, std::back_inserter(copies));
      for (int64_t slot = 0; slot < ops.shape.elements(); ++slot) {
        std::copy_n(&ops.bytes[4 * slot], 4, std::back_inserter(edits));
        std::copy_n(&args.bytes[12 * slot], 12, std::back_inserter(edits));
      }
      const Tensor out = Tensor::lasting(device, want.shape);
      unscaled.apply(Tensor::from_host(device, want.shape, copies),
                     Tensor::from_host(device, {count, sizeof(EditList)}, edits), out);

      const Values got = out.read();
      for (size_t k = 0, size = got.size() / count; k < static_cast<size_t>(count); ++k, ++cases) {
        int wrong = 0;
        for (size_t i = k * size; i < (k + 1) * size; ++i)
          wrong += got[i] == static_cast<float>(want.bytes[i]) ? 0 : 1;
        INFO(image, ", case ", k);
        CHECK(wrong == 0);
      }
    }
    CHECK(cases > 0);
  }
}

}  // namespace
}  // namespace conmatch
