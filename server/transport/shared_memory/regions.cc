#include "server/transport/shared_memory/regions.h"

#include <chrono>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/backend/periodic.h"
#include "text/quoted.h"

namespace convlane::shm {
namespace {

constexpr size_t kMaxNameBytes = 256;

absl::Status Unknown(std::string_view name) {
  return absl::NotFoundError(absl::StrCat("no ", RegionNamed(name), " is registered"));
}

}  // namespace

std::string RegionNamed(std::string_view name) { return "shared memory region " + Quoted(name); }

Regions::Regions(const Options& options) : options_(options) {
  if (!options_.is_on) return;
  sweeper_ = RunEvery(std::chrono::seconds(1), [this] {
    RemoveIf([](const Id& /*id*/, const Mapping& mapping) { return mapping.IsAbandoned(); });
  });
}

absl::StatusOr<uid_t> Regions::UserOf(const core::Call& call) const {
  if (!options_.is_on) {
    return absl::UnimplementedError("shared memory is off; start the server with --shared-memory");
  }
  if (call.local_user) return *call.local_user;
  return absl::PermissionDeniedError(
      "shared memory is only for clients on the server's machine; from a container with a network "
      "of its own, connect through --unix-socket");
}

absl::Status Regions::Answer(const core::Call& call,
                             const inference::SystemSharedMemoryRegisterRequest& request,
                             inference::SystemSharedMemoryRegisterResponse&) {
  ASSIGN_OR_RETURN(const uid_t user, UserOf(call));
  return About(RegionNamed(request.name()),
               Add({user, request.name()}, {request.key(), request.offset(), request.byte_size()}));
}

absl::Status Regions::Add(const Id& id, Mapping::Spec spec) {
  const std::string& name = id.second;
  if (name.empty() || name.size() > kMaxNameBytes || !IsUtf8(name)) {
    return Invalid("its name must be from 1 to ", kMaxNameBytes, " bytes of UTF-8");
  }
  if (spec.bytes == 0) return Invalid("its byte_size is 0");
  const std::scoped_lock lock(mutex_);
  if (regions_.contains(id)) return absl::AlreadyExistsError("it is already registered");
  // These count the regions that only a request still holds.
  const Mapping::Totals mapped = Mapping::InProcess();
  if (mapped.count >= kMaxRegions) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server already has ", kMaxRegions, " regions, which is the limit"));
  }
  if (std::cmp_greater(spec.bytes, options_.max_bytes - mapped.bytes)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("it has ", spec.bytes, " bytes, and other regions have ", mapped.bytes,
                     "; --max-shared-memory is ", options_.max_bytes));
  }
  ASSIGN_OR_RETURN(auto mapping, Mapping::Open(std::move(spec), id.first));
  regions_.emplace(id, std::move(mapping));
  return absl::OkStatus();
}

absl::Status Regions::Answer(const core::Call& call,
                             const inference::SystemSharedMemoryUnregisterRequest& request,
                             inference::SystemSharedMemoryUnregisterResponse&) {
  ASSIGN_OR_RETURN(const uid_t user, UserOf(call));
  RemoveIf([&](const Id& id, const Mapping& /*mapping*/) {
    return id.first == user && (request.name().empty() || id.second == request.name());
  });
  return absl::OkStatus();
}

void Regions::RemoveIf(absl::FunctionRef<bool(const Id&, const Mapping&)> is_unwanted) {
  std::vector<std::shared_ptr<const Mapping>>
      removed;  // Unmapping is slow, so it follows the lock.
  const std::scoped_lock lock(mutex_);
  std::erase_if(regions_, [&](const auto& region) {
    if (!is_unwanted(region.first, *region.second)) return false;
    removed.push_back(region.second);
    return true;
  });
}

absl::Status Regions::Answer(const core::Call& call,
                             const inference::SystemSharedMemoryStatusRequest& request,
                             inference::SystemSharedMemoryStatusResponse& response) const {
  ASSIGN_OR_RETURN(const uid_t user, UserOf(call));
  const bool wants_all = request.name().empty();
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, mapping] : regions_) {
    if (id.first != user || (!wants_all && id.second != request.name())) continue;
    auto& status = (*response.mutable_regions())[id.second];
    status.set_name(id.second);
    status.set_key(mapping->spec().key);
    status.set_offset(mapping->spec().offset);
    status.set_byte_size(mapping->spec().bytes);
  }
  return wants_all || !response.regions().empty() ? absl::OkStatus() : Unknown(request.name());
}

absl::Status Regions::Answer(const core::Call& call,
                             const inference::CudaSharedMemoryUnregisterRequest&,
                             inference::CudaSharedMemoryUnregisterResponse&) const {
  return UserOf(call).status();
}

absl::StatusOr<std::shared_ptr<const Mapping>> Regions::Find(const core::Call& call,
                                                             const std::string& name) const {
  ASSIGN_OR_RETURN(const uid_t user, UserOf(call));
  const std::scoped_lock lock(mutex_);
  const auto found = regions_.find({user, name});
  if (found == regions_.end()) return Unknown(name);
  return found->second;
}

}  // namespace convlane::shm
