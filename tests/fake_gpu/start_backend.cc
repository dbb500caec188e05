// fake-gpu-server is convlane-server with a pretend GPU as its cuda back end, so that lanes,
// batches and a device's faults can be tested on any machine. The file $FAKE_GPU_STATE, if there is
// one, says how the device is: "failed", "hung", or its memory in bytes.
#include "server/engine/start_backend.h"

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "kernels/cpu/backend.h"
#include "tests/engine/fake_backend.h"

namespace convlane::engine {
namespace {

absl::Status FollowState(const std::string& path, test::FakeBackend& backend) {
  std::string state;
  while (std::ifstream(path) >> state && state == "hung") {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (int64_t bytes = 0; absl::SimpleAtoi(state, &bytes)) backend.set_capacity_bytes(bytes);
  return state == "failed" ? absl::InternalError("an illegal address") : absl::OkStatus();
}

// Refuses what the real back end would refuse on a T4 or an H100, which needs no GPU to find out.
class PretendGpu : public test::FakeBackend {
 public:
  absl::StatusOr<Compiled> Compile(Program program) const override {
#ifdef CONVLANE_CUDA
    const cuda::Target t4{.capability = 75, .shared_bytes_per_block = 64 << 10};
    for (const cuda::Target& target : {t4, cuda::Target()}) {
      RETURN_IF_ERROR(cuda::Compile(program, target).status());
    }
#endif
    return FakeBackend::Compile(std::move(program));
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> StartBackend(std::string_view name,
                                                      const cuda::Options& /*options*/) {
  if (name == "cpu") return cpu::MakeBackend();
  if (name != "cuda") return absl::UnavailableError("the pretend GPU has none");
  auto backend = std::make_unique<PretendGpu>();
  if (const char* path = std::getenv("FAKE_GPU_STATE")) {
    backend->set_fault([path, &self = *backend] { return FollowState(path, self); });
  }
  return backend;
}

}  // namespace convlane::engine
