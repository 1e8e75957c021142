// What the emulator counts: the evidence for the tensor-core kernels, and the check on `--plan`.
#include "ssl/learner.h"
#include "tests/emulator/emulator.h"
#include "tests/support/support.h"
#include "tests/support/textures.h"
#include "tools/bench/launches.h"
#include "tools/bench/op_table.h"

namespace conmatch {
namespace {

emulator::Counters counts_of(Backend& backend, const std::function<void()>& work) {
  backend.synchronize();
  emulator::counters() = {.count_sectors = true};
  work();
  backend.synchronize();
  return std::exchange(emulator::counters(), {});
}

// The launches of a replayed step, which leave out plan checks and first-time packing.
std::vector<Seen> second_step(Device& device,
                              const std::function<void(const std::function<void()>&)>& around) {
  Settings settings({{"model", "wrn-10-2"}, {"batch", "1"}, {"mu", "1"}});
  Learner learner(device, make_texture_dataset(8, 4, 16), DType::kBf16, settings);
  const auto step = [&] { learner.step(learner.stages().back()); };
  step();
  std::vector<Seen> launches;
  const Watching how = device.backend().watch ? Watching::kList : Watching::kRun;
  around([&] { launches = launches_of(device.backend(), how, step); });
  return launches;
}

TEST_SUITE("traffic") {
  TEST_CASE(
      "each convolution kernel moves what its estimate says, in whole sectors and without bank conflicts") {
    std::set<std::string> kernels;
    for (const std::string plan : {"mma-fused", "mma-64", "mma-32", "mma-general"}) {
      Device device(open_tested(plan));
      Backend& backend = device.backend();
      for (const OpCase& op : op_table({4, 0, 32, 2, 10, 10, DType::kBf16})) {
        if (!op.name.starts_with("conv ") || op.name.ends_with("add")) continue;
        // The general kernel takes the layers that Wide ResNets lack.
        const int in = op.inputs[0].shape.back();
        const bool grouped = op.inputs[1].shape[1] < in,
                   other = grouped || in > 128 || op.inputs[1].shape[2] > 3;
        if (other != (plan == "mma-general")) continue;
        const Tensors inputs = make_inputs(device, op), seeds = make_seeds(op.run(inputs));
        const auto both_passes = [&] { grad(op.run(inputs), seeds, variables_among(inputs)); };
        both_passes();
        backend.watch = [&](const Launch& launch, const std::function<void()>& queue) {
          if (launch.cost.flops == 0) return queue();
          const emulator::Counters counts = counts_of(backend, queue);
          const double touched = 32.0 * static_cast<double>(counts.sectors_touched);
          const double multiplied = 2.0 * 16 * 8 * 16 * static_cast<double>(counts.mma);
          INFO(launch.job, " by ", launch.plan, ": ", touched, " bytes for an estimate of ",
               launch.cost.bytes);
          CHECK(counts.matrix_loads > 0);
          CHECK(counts.bank_conflicts == 0);
          CHECK(touched == doctest::Approx(launch.cost.bytes).epsilon(0.05));
          if (launch.job.find("x3 to") == std::string::npos)
            CHECK(counts.bytes_accessed >= 32 * counts.sectors_requested);
          CHECK(multiplied >= launch.cost.flops);
          // Where tiles are full, only the bias gradient adds to the useful products.
          const bool full = launch.job.find("k3 s1") != std::string::npos && in >= 32 && !grouped;
          if (full) CHECK(multiplied <= 1.06 * launch.cost.flops);
          MESSAGE(launch.job, " by ", launch.plan, ": ", counts.sectors_requested, " sectors requested, ",
                  counts.sectors_touched, " touched");
          kernels.insert(launch.kernel.name());
        };
        both_passes();
        backend.watch = nullptr;
      }
    }
    CHECK(kernels.size() == 17 + 4);
  }

  TEST_CASE("a card on paper lists the launches that the emulator runs") {
    Device paper(open_paper_card(2)), card(open_tested());
    emulator::Counters counts;
    const std::vector<Seen> planned = second_step(paper, [](const auto& step) { step(); });
    const std::vector<Seen> run =
        second_step(card, [&](const auto& step) { counts = counts_of(card.backend(), step); });
    REQUIRE(planned.size() == run.size());
    for (size_t i = 0; i < run.size(); ++i)
      CHECK((planned[i].kernel == run[i].kernel && planned[i].job == run[i].job));
    CHECK(counts.launches == std::ssize(planned) - std::ranges::count(planned, "ClearMemory", &Seen::kernel));
    CHECK(total_cost(planned).flops == total_cost(run).flops);
    CHECK(total_cost(planned).bytes == doctest::Approx(total_cost(run).bytes).epsilon(0.05));
    CHECK(static_cast<double>(paper.arena().peak_bytes()) ==
          doctest::Approx(card.arena().peak_bytes()).epsilon(0.05));
  }

  TEST_CASE("the paper's step stays within 12 GB, 300 launches and an arena of 2 GB") {
    Device paper(open_paper_card());
    Settings settings;
    Learner learner(paper, make_texture_dataset(8, 4, 32), DType::kBf16, settings);
    const auto step = [&] { learner.step(learner.stages().back()); };
    step();
    const std::vector<Seen> launches = launches_of(paper.backend(), Watching::kList, paper.capture(step));
    CHECK(learner.images_per_step() == 1408);
    CHECK(total_cost(launches).flops == doctest::Approx(1.81e12).epsilon(0.01));
    CHECK(total_cost(launches).bytes <= 12e9);
    CHECK(launches.size() <= 300);
    CHECK(paper.arena().peak_bytes() <= 2'000'000'000);
  }
}

}  // namespace
}  // namespace conmatch
