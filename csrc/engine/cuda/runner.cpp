// Searches on a GPU: one back end as large as memory allows, at which callers take turns.
#include <charconv>
#include <chrono>
#include <thread>

#include "csrc/engine/cuda/backend.h"
#include "csrc/engine/device.h"

namespace fastnmt::cuda {
namespace {

constexpr int kMostRows = 2048;
constexpr std::chrono::milliseconds kWaitBetweenPolls{20};

class LoadedOnGpu final : public LoadedModel {
 public:
  LoadedOnGpu(ModelFile& file, const std::string& precision, Type type, const Address& address)
      : LoadedModel(file, "cuda:" + std::to_string(address.device), precision),
        address(address),
        weights(program, file, type, address) {}

  const char* isa() const override { return weights.stream().name(); }
  std::unique_ptr<Runner> runner(std::span<const LoadedModel* const> members, int) const override;

  const Address address;
  const Weights weights;
};

class CudaRunner final : public Runner {
 public:
  CudaRunner(std::span<const LoadedModel* const> models, const LoadedOnGpu& first) : first_(first) {
    for (const LoadedModel* model : models)
      members_.push_back({&model->program, &static_cast<const LoadedOnGpu*>(model)->weights});
  }

  void reserve() override {
    const Turn turn(*this, [] {});
    backend();
  }

  int64_t run(Search& search, const std::function<void()>& between_steps) override {
    const Turn turn(*this, between_steps);
    Stream& stream = backend().stream();
    const Stream::Visit visit(stream);
    stream.multiply_adds = 0;
    search.run(backend(), 1, between_steps);
    return stream.multiply_adds;
  }

 private:
  // Waits for the back end, and can be cancelled meanwhile.
  struct Turn {
    Turn(CudaRunner& runner, const std::function<void()>& poll) : runner(runner) {
      runner.first_.weights.stream().refuse_after_fork();
      if (runner.holder_ == std::this_thread::get_id())
        fail<InputError>("on a GPU, a progress callback cannot use the model that called it");
      while (!runner.mutex_.try_lock_until(std::chrono::system_clock::now() + kWaitBetweenPolls))
        poll();
      runner.holder_ = std::this_thread::get_id();
    }
    ~Turn() {
      runner.holder_ = std::thread::id();
      runner.mutex_.unlock();
    }
    CudaRunner& runner;
  };

  // It leaves half of the free memory to others, unless even the widest beam would not fit then.
  CudaBackend& backend() {
    for (int rows = kMostRows; !backend_; rows /= 2) {
      const bool smallest = rows == kWidestBeam;
      try {
        backend_ =
            std::make_unique<CudaBackend>(members_, first_.address, rows, smallest ? 1 : 0.5);
      } catch (const OutOfMemory&) {
        if (smallest) throw;
      }
    }
    return *backend_;
  }

  const LoadedOnGpu& first_;
  std::vector<CudaBackend::Member> members_;
  std::timed_mutex mutex_;
  std::atomic<std::thread::id> holder_;
  std::unique_ptr<CudaBackend> backend_;
};

std::unique_ptr<Runner> LoadedOnGpu::runner(std::span<const LoadedModel* const> members,
                                            int) const {
  return std::make_unique<CudaRunner>(members, *this);
}

int number_of(const std::string& device) {
  if (device == "cuda") return 0;
  int number = -1;
  const char* end = device.data() + device.size();
  if (!device.starts_with("cuda:") || std::from_chars(device.data() + 5, end, number).ptr != end ||
      number < 0)
    fail<InputError>("device is '", device, "'; it must be cpu, cuda or cuda:N");
  return number;
}

Type type_of(const std::string& precision) {
  if (precision == "fp32") return Type::kFp32;
  if (precision == "fp16") return Type::kFp16;
  if (precision == "bf16") return Type::kBf16;
  fail<InputError>("precision is '", precision, "'; on a GPU it must be fp32, fp16 or bf16");
}

}  // namespace
}  // namespace fastnmt::cuda

std::shared_ptr<const fastnmt::LoadedModel> fastnmt::load_on_cuda(ModelFile& file,
                                                                  const EngineOptions& options) {
  const cuda::Address address{options.cuda_library, cuda::number_of(options.device)};
  const std::string precision = options.precision.value_or("fp32");
  return std::make_shared<cuda::LoadedOnGpu>(file, precision, cuda::type_of(precision), address);
}
