// The `conmatch` program: flags in, one command out, and any failure as one line.
#include "tools/cli/flags.h"

namespace conmatch {
namespace {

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

CLI::App& add_train(CLI::App& app, TrainRequest& request) {
  CLI::App& command = *app.add_subcommand("train", "Train a classifier, or continue a run");
  command.add_option("--out", request.out, "The run's folder")->required()->type_name("RUN");
  add_training_flags(command, request);
  command.add_option("--gpus", request.gpus, "Train on N GPUs of this machine, one process each")
      ->check(CLI::Range(1, 64).description(""))
      ->type_name("N");
  command.add_option("--timeout", request.timeout, "Give up when ranks make no progress for so long [600]")
      ->check(CLI::Range(1, 1000000).description(""))
      ->type_name("SECONDS");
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
  add_device_flags(command, request.device, request.precision);
  command.footer("Example:\n  conmatch eval runs/digits --data mnist --json");
  return command;
}

int run(int argc, char** argv) {
  CLI::App app("Trains image classifiers from a few labels and many unlabeled images.", "conmatch");
  set_up(app, kExamples);
  TrainRequest train;
  EvalRequest eval;
  std::string listed;
  const CLI::App &trains = add_train(app, train), &evaluates = add_eval(app, eval);
  CLI::App& lists = *app.add_subcommand("list", "Show the methods, the models or the recipes");
  lists.add_option("WHAT", listed)->required()->check(CLI::IsMember({"methods", "models", "recipes"}));
  lists.footer("Example:\n  conmatch list methods");
  if (!parse(app, argc, argv)) return 0;
  if (trains) return train_command(train);
  if (evaluates) return eval_command(eval);
  require<UsageError>(static_cast<bool>(lists), "no command: use train, eval or list; see conmatch --help");
  return list_command(listed);
}

}  // namespace
}  // namespace conmatch

int main(int argc, char** argv) {
  return conmatch::report_failure("conmatch", [&] { return conmatch::run(argc, argv); });
}
