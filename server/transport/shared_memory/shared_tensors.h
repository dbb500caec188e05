// Those inputs and outputs of one request that lie in shared memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/core/inference.h"
#include "server/transport/shared_memory/regions.h"

namespace convlane::shm {

// A transport makes one for each request, shows it each tensor's parameters, and passes the outcome
// through it. One thread at a time uses it. `call` outlives it.
class SharedTensors {
 public:
  SharedTensors(const Regions& regions, core::Admission& admission, const core::Call& call)
      : regions_(regions), admission_(admission), call_(call) {}

  // Both take the extension's parameters out of `given`. The first needs the input's name, type and
  // shape, and says whether it gave the input its data.
  absl::StatusOr<bool> ReadInput(models::Parameters& given, models::WireTensor& input);
  absl::Status PlaceOutput(models::Parameters& given, const std::string& name);

  bool HoldsOutput(const std::string& name) const { return outputs_.contains(name); }
  // Moves those outputs' data into their regions, and lets go of every region.
  absl::StatusOr<core::InferReply> Deliver(absl::StatusOr<core::InferReply> reply);

 private:
  struct Place {
    absl::Status CheckIntact() const;

    std::string region;
    std::shared_ptr<const Mapping> mapping;
    std::span<std::byte> bytes;
  };

  absl::StatusOr<std::optional<Place>> TakePlace(models::Parameters& given) const;
  absl::Status Admit(int64_t bytes);

  const Regions& regions_;
  core::Admission& admission_;
  const core::Call& call_;
  std::vector<Place> inputs_;
  std::map<std::string, Place> outputs_;
  int64_t input_bytes_ = 0;
  std::unique_ptr<core::Admission::Ticket> ticket_;  // For those bytes.
};

}  // namespace convlane::shm
