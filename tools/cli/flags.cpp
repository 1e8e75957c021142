#include "tools/cli/flags.h"

#include <algorithm>
#include <iostream>

namespace conmatch {
namespace {

constexpr int kFailed = 1, kWrongUsage = 2, kMaxThreads = 1024;

// Most flags of `train` are shorthand for --set.
struct Flag {
  const char *name, *type, *help;
};
constexpr Flag kDataFlags[] = {
    {"unlabeled", "PATH", "More images; their labels are not used"},
    {"test", "PATH", "The test set, in place of the data's own"},
    {"holdout", "F", "Keep this share of the labels back as the test set"},
    {"add-labels", "FILE.csv", "Labels to merge with the data's, as from `conmatch suggest`"},
    {"size", "N", "Scale the shorter side to N and crop the centre [one size up to 96: as it is; else 64]"},
};
constexpr Flag kSettingFlags[] = {
    {"data", "DATA", "Class folders, a CSV list, a benchmark's files, or a name such as cifar10"},
    {"init", "FILE", "Weights to start from: a run, or a WRN or ImageNet ResNet in safetensors"},
    {"method", "NAME", "See `conmatch list methods` [conmatch-p]"},
    {"base", "NAME", "The method under ConMatch [flexmatch]"},
    {"model", "NAME", "See `conmatch list models` [wrn-28-2]"},
    {"labels", "N", "Keep N labels, equally many a class [all]"},
    {"fold", "K", "Which draw of the labels [0]"},
    {"steps", "N", "Steps over all stages, at the paper's settings"},
    {"time", "DURATION",
     "Such as 90s or 2h [30m without --steps or --recipe]. It chooses the steps, and in a short run a "
     "smaller "
     "model and batch, and another base and rate, than those in brackets"},
    {"batch", "N", "Labeled images a step, over all ranks [64]"},
    {"mu", "N", "Unlabeled images for each labeled one [7 or 1, by the method]"},
    {"lr", "X", "Initial learning rate [0.03]"},
    {"seed", "N", "Of the weights, batches and augmentations [0]"},
    {"device", "NAME", "auto, cpu, cuda or cuda:N [auto]"},
    {"precision", "NAME", "auto, bf16 or fp32 [auto: bf16 on a GPU]"},
    {"log-every", "N", "Steps between lines of metrics.jsonl"},
    {"eval-every", "N", "Steps between evaluations"},
    {"save-every", "N", "Steps between checkpoints"},
};

void add_setting_flags(CLI::App& command, std::span<const Flag> flags, Table& settings) {
  for (const Flag& flag : flags) {
    std::string key = flag.name;
    std::ranges::replace(key, '-', '_');
    const auto store = [&settings, key](const std::string& value) { settings[key] = value; };
    command.add_option_function<std::string>(text("--", flag.name), store, flag.help)->type_name(flag.type);
  }
}

}  // namespace

void add_threads_flag(CLI::App& command) {
  command
      .add_option_function<int>("--threads", set_threads, "CPU threads; results do not depend on it [all]")
      ->check(CLI::Range(1, kMaxThreads).description(""))
      ->type_name("N");
}

void add_data_flags(CLI::App& command, Table& settings) { add_setting_flags(command, kDataFlags, settings); }

void add_device_flags(CLI::App& command, std::string& device, std::string& precision) {
  for (const Flag& flag : kSettingFlags) {
    const std::string name = flag.name;
    if (name == "device" || name == "precision")
      command.add_option("--" + name, name == "device" ? device : precision, flag.help)->type_name(flag.type);
  }
  add_threads_flag(command);
}

void add_training_flags(CLI::App& command, TrainRequest& request) {
  add_setting_flags(command, kSettingFlags, request.settings);
  add_data_flags(command, request.settings);
  command.add_flag_callback(
      "--balance", [&] { request.settings["balance"] = "true"; }, "Draw each class's labels equally often");
  command.add_flag_callback(
      "--no-flip", [&] { request.settings["flip"] = "false"; }, "Never mirror images: for digits and text");
  add_threads_flag(command);
  command
      .add_option("--recipe", request.recipe,
                  "See `conmatch list recipes`; or a file, such as RUN/config.toml. Flags beat it")
      ->type_name("NAME|FILE");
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
}

void set_up(CLI::App& app, const char* examples) {
  app.footer(examples)->set_version_flag("--version", CONMATCH_VERSION);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.require_subcommand(0, 1);
}

bool parse(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return false;
  } catch (const CLI::ParseError& error) {
    const auto unknown = app.remaining(true);  // a misspelt flag is the cause of whatever else is missing
    fail<UsageError>(unknown.empty() ? error.what() : text("unknown flag or command '", unknown.front(), "'"),
                     "; see ", app.get_name(), " --help");
  }
}

int report_failure(const char* program, const std::function<int()>& run) {
  static const auto report = [program](const std::function<int()>& work) {
    try {
      return work();
    } catch (const std::exception& error) {
      std::string cause =
          dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? "out of memory" : error.what();
      std::ranges::replace(cause, '\n', ' ');
      std::cerr << program << ": " << cause << "\n";
      return dynamic_cast<const UsageError*>(&error) != nullptr ? kWrongUsage : kFailed;
    }
  };
  std::set_terminate([] {  // no exception can leave a parallel loop
    if (!std::current_exception()) std::abort();
    std::_Exit(report([]() -> int { std::rethrow_exception(std::current_exception()); }));
  });
  return report(run);
}

}  // namespace conmatch
