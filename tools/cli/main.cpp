// The `conmatch` program: flags in, one command out, and any failure as one line.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "tools/cli/commands.h"

namespace conmatch {
namespace {

constexpr int kFailed = 1, kWrongUsage = 2, kMostThreads = 1024;

constexpr const char* kExamples = R"(Examples:
  ConMatch-P at the paper's settings, on a GPU:
    conmatch train --data cifar-10-batches-bin --labels 40 --out runs/cifar
  A few minutes on a CPU:
    conmatch train --data mnist --labels 40 --model wrn-10-1 --batch 16 --mu 3 \
      --steps 2000 --no-flip --out runs/digits
  The same run with another threshold:
    conmatch train --recipe runs/digits/config.toml --set threshold=0.9 --out runs/digits-2
  Score a run:
    conmatch eval runs/digits --data mnist

Stop a run with Ctrl-C; the same command continues it.)";

// Most flags of `train` are shorthand for --set.
struct Flag {
  const char *name, *type, *help;
};
constexpr Flag kSettingFlags[] = {
    {"data", "PATH", "A folder of IDX or CIFAR binary files"},
    {"method", "NAME", "See `conmatch list methods` [conmatch-p]"},
    {"base", "NAME", "The method under ConMatch [flexmatch]"},
    {"model", "NAME", "See `conmatch list models` [wrn-28-2]"},
    {"labels", "N", "Keep N labels, equally many a class [all]"},
    {"fold", "K", "Which draw of the labels [0]"},
    {"steps", "N", "Steps over all stages [1048576]"},
    {"batch", "N", "Labeled images a step [64]"},
    {"mu", "N", "Unlabeled images for each labeled one [7]"},
    {"lr", "X", "Initial learning rate [0.03]"},
    {"seed", "N", "Of the weights, batches and augmentations [0]"},
    {"device", "NAME", "auto, cpu, cuda or cuda:N [auto]"},
    {"precision", "NAME", "auto, bf16 or fp32 [auto: bf16 on a GPU]"},
    {"log-every", "N", "Steps between lines of metrics.jsonl"},
    {"eval-every", "N", "Steps between evaluations"},
    {"save-every", "N", "Steps between checkpoints"},
};

void add_threads_flag(CLI::App& command) {
  command
      .add_option_function<int>("--threads", set_threads, "CPU threads; results do not depend on it [all]")
      ->check(CLI::Range(1, kMostThreads).description(""))
      ->type_name("N");
}

CLI::App& add_train(CLI::App& app, TrainRequest& request) {
  CLI::App& command = *app.add_subcommand("train", "Train a classifier, or continue a run");
  command.add_option("--out", request.out, "The run's folder")->required()->type_name("RUN");
  for (const Flag& flag : kSettingFlags) {
    std::string key = flag.name;
    std::ranges::replace(key, '-', '_');
    const auto store = [&request, key](const std::string& value) { request.settings[key] = value; };
    command.add_option_function<std::string>(text("--", flag.name), store, flag.help)->type_name(flag.type);
  }
  command.add_flag_callback(
      "--no-flip", [&] { request.settings["flip"] = "false"; }, "Never mirror images: for digits and text");
  add_threads_flag(command);
  command
      .add_option("--recipe", request.recipe, "Settings from a file, such as RUN/config.toml; flags beat it")
      ->type_name("FILE");
  const auto set = [&](const std::vector<std::string>& assignments) {
    for (const std::string& assignment : assignments) {
      const size_t equals = assignment.find('=');
      require<UsageError>(equals != assignment.npos, "--set takes KEY=VALUE, not '", assignment, "'");
      request.settings[CLI::detail::trim_copy(assignment.substr(0, equals))] =
          CLI::detail::trim_copy(assignment.substr(equals + 1));
    }
  };
  command
      .add_option_function<std::vector<std::string>>("--set", set,
                                                     "Any setting of config.toml; may be repeated")
      ->type_name("KEY=VALUE")
      ->take_all();
  return command;
}

CLI::App& add_eval(CLI::App& app, EvalRequest& request) {
  CLI::App& command = *app.add_subcommand("eval", "Score a model on a test set");
  command.add_option("MODEL", request.model, "A run's folder, or a model.safetensors")
      ->required()
      ->type_name("");
  command.add_option("--data", request.data, "A folder of IDX or CIFAR binary files")
      ->required()
      ->type_name("PATH");
  command.add_flag("--json", request.json, "Print the result as JSON");
  command.add_option("--device", request.device, "auto, cpu, cuda or cuda:N [auto]")->type_name("NAME");
  command.add_option("--precision", request.precision, "auto, bf16 or fp32 [auto: bf16 on a GPU]")
      ->type_name("NAME");
  add_threads_flag(command);
  command.footer("Example:\n  conmatch eval runs/digits --data mnist --json");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Trains image classifiers from a few labels and many unlabeled images.", "conmatch");
  app.footer(kExamples)->set_version_flag("--version", CONMATCH_VERSION);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(0, 1);
  TrainRequest train;
  EvalRequest eval;
  std::string listed;
  const CLI::App &trains = add_train(app, train), &evaluates = add_eval(app, eval);
  CLI::App& lists = *app.add_subcommand("list", "Show the methods or the models");
  lists.add_option("WHAT", listed)->required()->check(CLI::IsMember({"methods", "models", "recipes"}));
  lists.footer("Example:\n  conmatch list methods");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const auto unknown = app.remaining(true);  // a misspelt flag is the cause of whatever else is missing
    if (!unknown.empty())
      fail<UsageError>("unknown flag or command '", unknown.front(), "'; see conmatch --help");
    fail<UsageError>(error.what(), "; see conmatch --help");
  }
  if (trains) return train_command(train);
  if (evaluates) return eval_command(eval);
  require<UsageError>(static_cast<bool>(lists), "no command: use train, eval or list; see conmatch --help");
  return list_command(listed);
}

}  // namespace
}  // namespace conmatch

int main(int argc, char** argv) {
  using namespace conmatch;
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::string cause =
        dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
    std::ranges::replace(cause, '\n', ' ');
    std::cerr << "conmatch: " << cause << "\n";
    return dynamic_cast<const UsageError*>(&error) != nullptr ? kWrongUsage : kFailed;
  }
}
