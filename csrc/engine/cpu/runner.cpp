// Searches on the CPU: how they use threads, and the back ends that they borrow.
#include "csrc/engine/cpu/backend.h"
#include "csrc/engine/device.h"
#include "csrc/engine/precision.h"
#include "kernels/cpu/runtime/dispatch.h"

namespace fastnmt {
namespace {

// With this much for each thread, separate batches beat splitting every product of one.
constexpr int64_t kLaneSentences = 4, kLaneRows = 80;

using Members = std::vector<std::unique_ptr<CpuMember>>;

// A model, with members whose buffers are warm.
class LoadedOnCpu final : public LoadedModel {
 public:
  LoadedOnCpu(ModelFile& file, Precision precision, const std::string& isa, int threads)
      : LoadedModel(file, "cpu", name_of(precision)),
        model_(program, file, precision, cpu::choose_kernels(isa)),
        idle_(threads) {}

  ~LoadedOnCpu() override {
    for (auto& member : idle_) delete member.load();
  }

  const char* isa() const override { return model_.kernels().name; }
  std::unique_ptr<Runner> runner(std::span<const LoadedModel* const> members,
                                 int threads) const override;

  std::unique_ptr<CpuMember> borrow() const {
    for (auto& place : idle_) {
      if (CpuMember* member = place.exchange(nullptr)) return std::unique_ptr<CpuMember>(member);
    }
    return std::make_unique<CpuMember>(model_);
  }

  void give_back(std::unique_ptr<CpuMember> member) const {
    for (auto& place : idle_) {
      if (CpuMember* empty = nullptr; place.compare_exchange_strong(empty, member.get()))
        return static_cast<void>(member.release());
    }
  }

 private:
  const CpuModel model_;
  // No lock guards them, because a fork could leave it held.
  mutable std::vector<std::atomic<CpuMember*>> idle_;
};

class CpuRunner final : public Runner {
 public:
  CpuRunner(std::span<const LoadedModel* const> models, int threads) : threads_(threads) {
    for (const LoadedModel* model : models)
      models_.push_back(static_cast<const LoadedOnCpu*>(model));
  }

  int64_t run(Search& search, const std::function<void()>& between_steps) override {
    cpu::Team team(threads_);
    const bool spread = search.sentences() >= kLaneSentences * team.threads() &&
                        search.widest() >= kLaneRows * team.threads();
    const int lanes = spread ? team.threads() : 1;
    const std::function<void()> nothing = [] {};
    std::atomic<int64_t> multiply_adds = 0;
    team.parallel(lanes, [&](int lane) {
      cpu::Team alone;
      multiply_adds +=
          run_lane(search, lanes, lanes == 1 ? team : alone, lane == 0 ? between_steps : nothing);
    });
    return multiply_adds;
  }

 private:
  int64_t run_lane(Search& search, int lanes, cpu::Team& team,
                   const std::function<void()>& between_steps) const {
    Members members;
    for (const LoadedOnCpu* model : models_) members.emplace_back(model->borrow())->begin(team);
    CpuBackend backend(members);
    search.run(backend, lanes, between_steps);
    int64_t multiply_adds = 0;
    for (size_t i = 0; i < members.size(); ++i) {
      multiply_adds += members[i]->multiply_adds();
      models_[i]->give_back(std::move(members[i]));
    }
    return multiply_adds;
  }

  const int threads_;
  std::vector<const LoadedOnCpu*> models_;
};

std::unique_ptr<Runner> LoadedOnCpu::runner(std::span<const LoadedModel* const> members,
                                            int threads) const {
  return std::make_unique<CpuRunner>(members, threads);
}

}  // namespace

std::shared_ptr<const LoadedModel> load_on_cpu(ModelFile& file, const EngineOptions& options,
                                               int threads) {
  const Precision precision =
      options.precision ? parse_precision(*options.precision) : file.stored_precision();
  return std::make_shared<LoadedOnCpu>(file, precision, options.isa, threads);
}

}  // namespace fastnmt
