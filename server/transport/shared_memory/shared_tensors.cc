#include "server/transport/shared_memory/shared_tensors.h"

#include <cmath>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/request/parameters.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::shm {
namespace {

constexpr const char* kRegion = "shared_memory_region";
constexpr const char* kByteSize = "shared_memory_byte_size";
constexpr const char* kOffset = "shared_memory_offset";

absl::StatusOr<uint64_t> ReadCount(models::ParameterReader& parameters, std::string_view name) {
  constexpr double kLargestExact = 0x1p53;
  ASSIGN_OR_RETURN(const double count, parameters.Number(name, 0, kLargestExact, 0));
  if (count == std::floor(count)) return static_cast<uint64_t>(count);
  return Invalid("parameter ", name, " is ", count, "; it must be a whole number");
}

// A client can change its memory at any time. That does no harm to pixels and tensors, which are
// only computed on. But files and packets are checked and then trusted, and so are the small inputs
// that may be compiled into a plan, which other clients share.
bool IsSafeInPlace(const models::WireTensor& input, size_t bytes) {
  const bool may_be_file =
      input.datatype == models::kBytes || (input.datatype == "UINT8" && input.shape.size() <= 1);
  return !may_be_file && bytes > models::kMaxConstantInputBytes;
}

}  // namespace

absl::Status SharedTensors::Place::CheckIntact() const {
  if (mapping->is_intact()) return absl::OkStatus();
  return Invalid(RegionNamed(region),
                 " has shrunk, or /dev/shm is full; unregister it, and register it again");
}

absl::StatusOr<std::optional<SharedTensors::Place>> SharedTensors::TakePlace(
    models::Parameters& given) const {
  models::ParameterReader parameters(given);
  if (!parameters.Has(kRegion) && !parameters.Has(kByteSize) && !parameters.Has(kOffset)) {
    return std::nullopt;
  }
  if (!parameters.Has(kRegion) || !parameters.Has(kByteSize)) {
    return Invalid("shared memory needs both ", kRegion, " and ", kByteSize);
  }
  Place place{.region = parameters.Text(kRegion).value_or("")};
  ASSIGN_OR_RETURN(place.mapping, regions_.Find(call_, place.region));
  ASSIGN_OR_RETURN(const uint64_t bytes, ReadCount(parameters, kByteSize));
  ASSIGN_OR_RETURN(const uint64_t offset, ReadCount(parameters, kOffset));
  const std::span<std::byte> whole = place.mapping->bytes();
  if (offset + bytes > whole.size()) {
    return Invalid("its ", bytes, " bytes at offset ", offset, " do not fit ",
                   RegionNamed(place.region), ", which has ", whole.size());
  }
  place.bytes = whole.subspan(offset, bytes);
  for (const char* name : {kRegion, kByteSize, kOffset}) given.erase(name);
  return place;
}

// As if they had come in the request.
absl::Status SharedTensors::Admit(int64_t bytes) {
  input_bytes_ += bytes;
  if (const int64_t limit = regions_.options().max_request_bytes; input_bytes_ > limit) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the inputs in shared memory have ", input_bytes_, " bytes; --max-message is ", limit));
  }
  if (ticket_ == nullptr) {
    ticket_ = std::make_unique<core::Admission::Ticket>(admission_, call_.account);
  }
  return ticket_->Reserve(bytes);
}

absl::StatusOr<bool> SharedTensors::ReadInput(models::Parameters& given,
                                              models::WireTensor& input) {
  const absl::StatusOr<std::optional<Place>> found = TakePlace(given);
  if (!found.ok()) return About("input " + Quoted(input.name), found.status());
  if (!found->has_value()) return false;
  const Place& place = inputs_.emplace_back(**found);
  RETURN_IF_ERROR(Admit(std::ssize(place.bytes)));
  const std::string_view bytes(reinterpret_cast<const char*>(place.bytes.data()),
                               place.bytes.size());
  input.data = IsSafeInPlace(input, bytes.size())
                   ? absl::MakeCordFromExternal(bytes, [kept = place.mapping] {})
                   : absl::Cord(std::string(bytes));
  RETURN_IF_ERROR(place.CheckIntact());
  return true;
}

absl::Status SharedTensors::PlaceOutput(models::Parameters& given, const std::string& name) {
  const absl::StatusOr<std::optional<Place>> found = TakePlace(given);
  if (!found.ok()) return About("output " + Quoted(name), found.status());
  if (found->has_value()) outputs_.emplace(name, **found);
  return absl::OkStatus();
}

absl::StatusOr<core::InferReply> SharedTensors::Deliver(absl::StatusOr<core::InferReply> reply) {
  ticket_ = nullptr;
  for (const Place& place : std::exchange(inputs_, {})) RETURN_IF_ERROR(place.CheckIntact());
  RETURN_IF_ERROR(reply.status());
  for (models::WireTensor& output : reply->outputs) {
    const auto found = outputs_.find(output.name);
    if (found == outputs_.end()) continue;
    const Place place = std::exchange(found->second, {});
    if (output.data.size() > place.bytes.size()) {
      return Invalid("output ", Quoted(output.name), " has ", output.data.size(), " bytes; its ",
                     kByteSize, " is ", place.bytes.size());
    }
    models::CopyCord(std::exchange(output.data, {}), place.bytes.data());
    RETURN_IF_ERROR(place.CheckIntact());
  }
  return reply;
}

}  // namespace convlane::shm
