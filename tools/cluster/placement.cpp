#include "tools/cluster/placement.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <random>
#include <vector>

#include "kernels/error.h"
#include "tools/cluster/sockets.h"

namespace conmatch {
namespace {

constexpr unsigned kSecondsToFollow = 5;

struct Launcher {
  const char *name, *rank, *count, *local_rank, *local_count;
  std::array<const char*, 3> job;
};

// The innermost comes first: torchrun may run under srun. A batch script has SLURM_NTASKS even without srun,
// so it is the step's count that is read.
constexpr Launcher kLaunchers[] = {
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", {"TORCHELASTIC_RUN_ID"}},
    {"mpirun",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     {"PMIX_NAMESPACE"}},
    {"srun",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     "",
     {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"}},
};

std::string variable(const char* name) {
  const char* value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr ? value : "";
}

int number(const char* name, int fallback, int least, int most) {
  const std::string digits = variable(name);
  if (digits.empty()) return fallback;
  int value = -1;
  const bool whole = std::from_chars(digits.data(), digits.data() + digits.size(), value).ptr ==
                     digits.data() + digits.size();
  require<UsageError>(whole && value >= least && value <= most, "the variable ", name,
                      " must be a number from ", least, " to ", most, ", not '", digits, "'");
  return value;
}

// `signals` are blocked, so that they arrive here.
int supervise(std::vector<pid_t> children, const sigset_t& signals) {
  int result = 0;
  while (!children.empty()) {
    int signal = 0, status = 0;
    sigwait(&signals, &signal);
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      std::erase(children, ended);
      if (result != 0 || status == 0) continue;
      result = WIFEXITED(status) ? WEXITSTATUS(status) : 1;
      alarm(kSecondsToFollow);
    }
    if (signal == SIGCHLD) continue;
    for (const pid_t child : children) kill(child, signal == SIGALRM ? SIGKILL : signal);
  }
  return result;
}

}  // namespace

Placement placement_from_environment() {
  for (const Launcher& launcher : kLaunchers) {
    if (variable(launcher.rank).empty()) continue;
    const int count = number(launcher.count, 1, 1, kMostRanks);
    if (count == 1) continue;
    if (launcher.name == std::string("srun") && !variable("SLURM_PTY_PORT").empty()) continue;  // a shell
    const int rank = number(launcher.rank, 0, 0, count - 1);
    Placement place{
        {rank, count},
        {number(launcher.local_rank, rank, 0, count - 1), number(launcher.local_count, 0, 1, count)},
        launcher.name};
    for (const char* part : launcher.job) place.job += variable(part) + "-";
    if (place.launcher == "torchrun" && !variable("MASTER_ADDR").empty()) {
      place.host = variable("MASTER_ADDR");
      place.port = number("CONMATCH_PORT", number("MASTER_PORT", 29500, 1, 65534) + 1, 1,
                          65535);  // that one is torchrun's
    }
    return place;
  }
  return {};
}

Placement start_ranks(int count) {
  std::random_device entropy;
  Placement place{{0, count}, {0, count}, "--gpus", text(entropy(), "-", entropy()), "127.0.0.1"};
  place.listener = listen_on(place.port, true);
  sigset_t signals, before;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGCHLD, SIGALRM}) sigaddset(&signals, signal);
  sigprocmask(SIG_BLOCK, &signals, &before);
  fflush(nullptr);

  std::vector<pid_t> children;
  for (const pid_t parent = getpid(); place.ranks.rank < count; place.local.rank = ++place.ranks.rank) {
    const pid_t child = children.emplace_back(fork());
    require(child >= 0, "cannot start rank ", place.ranks.rank, ": ", std::strerror(errno));
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // or it would keep the run's lock
    if (getppid() != parent) _exit(1);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    return place;
  }
  _exit(supervise(children, signals));
}

}  // namespace conmatch
