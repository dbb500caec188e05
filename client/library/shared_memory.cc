#include "client/library/shared_memory.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <span>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/arithmetic.h"
#include "proto/inference.pb.h"

namespace convlane::client {
namespace {

constexpr std::string_view kPrefix = "convlane-";
constexpr size_t kAlignment = 64;

size_t RoomFor(const NamedTensor& input) { return RoundUp(input.raw.bytes().size(), kAlignment); }

}  // namespace

class SharedMemory::Region {
 public:
  Region() {
    std::random_device random;
    name_ = absl::StrCat(kPrefix, absl::Hex(uint64_t{random()} << 32 | random()));
  }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  }

  // Leaves nothing in /dev/shm, so that nothing is left there if the program is killed.
  absl::Status Register(const Client& client, size_t bytes) {
    const std::string key = "/" + name_;
    const int object = shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
    if (object < 0) return absl::ErrnoToStatus(errno, "making shared memory in /dev/shm");
    const absl::Cleanup remove = [&] {
      close(object);
      shm_unlink(key.c_str());
    };
    // The mapping keeps this lock. When it goes, the server lets go of the region.
    flock(object, LOCK_EX);
    if (const int error = posix_fallocate(object, 0, static_cast<off_t>(bytes))) {
      return absl::ErrnoToStatus(error, absl::StrCat("taking ", bytes, " bytes of /dev/shm"));
    }
    void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, object, 0);
    if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "mapping shared memory");
    bytes_ = {static_cast<std::byte*>(start), bytes};
    return client.RegisterRegion(name_, key, bytes);
  }

  const std::string& name() const { return name_; }
  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::string name_;
  std::span<std::byte> bytes_;
};

SharedMemory::~SharedMemory() {
  for (const std::shared_ptr<Region>& region : regions_) {
    if (!client_.UnregisterRegion(region->name()).ok()) return;  // Each would wait as long.
  }
}

absl::StatusOr<std::shared_ptr<SharedMemory::Region>> SharedMemory::Take(size_t bytes) {
  std::shared_ptr<Region> outgrown;
  {
    const std::scoped_lock lock(mutex_);
    const auto is_free = [](const auto& region) { return region.use_count() == 1; };
    for (const std::shared_ptr<Region>& region : regions_) {
      if (is_free(region) && region->bytes().size() >= bytes) return region;
    }
    if (const auto small = std::ranges::find_if(regions_, is_free); small != regions_.end()) {
      outgrown = *small;
      regions_.erase(small);
    }
  }
  if (outgrown != nullptr) {
    RETURN_IF_ERROR(client_.UnregisterRegion(outgrown->name()));
  }
  auto region = std::make_shared<Region>();
  // With an eighth to spare, as the next picture file may be a little larger.
  RETURN_IF_ERROR(region->Register(client_, bytes + bytes / 8 + 1));
  const std::scoped_lock lock(mutex_);
  return regions_.emplace_back(std::move(region));
}

absl::StatusOr<Slices> SharedMemory::Encode(const InferRequest& request) {
  size_t bytes = 0;
  for (const NamedTensor& input : request.inputs) bytes += RoomFor(input);
  ASSIGN_OR_RETURN(std::shared_ptr<Region> region, Take(bytes));

  inference::ModelInferRequest message = WithoutData(request);
  size_t offset = 0;
  for (int index = 0; const NamedTensor& input : request.inputs) {
    std::ranges::copy(input.raw.bytes(), region->bytes().subspan(offset).begin());
    auto& parameters = *message.mutable_inputs(index++)->mutable_parameters();
    parameters["shared_memory_region"].set_string_param(region->name());
    parameters["shared_memory_offset"].set_int64_param(static_cast<int64_t>(offset));
    parameters["shared_memory_byte_size"].set_int64_param(std::ssize(input.raw.bytes()));
    offset += RoomFor(input);
  }
  using Held = std::pair<std::string, std::shared_ptr<Region>>;
  auto* held = new Held(message.SerializeAsString(), std::move(region));
  return Slices{grpc::Slice(
      held->first.data(), held->first.size(), [](void* own) { delete static_cast<Held*>(own); },
      held)};
}

bool SharedMemory::ForgetIfLost(const absl::Status& failure) {
  if (!absl::IsNotFound(failure) ||
      !absl::StrContains(failure.message(), absl::StrCat("region '", kPrefix))) {
    return false;
  }
  const std::scoped_lock lock(mutex_);
  regions_.clear();
  return true;
}

}  // namespace convlane::client
