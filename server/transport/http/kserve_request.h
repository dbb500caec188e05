// Reads the body of a KServe v2 inference request.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "server/request/request.h"
#include "server/transport/shared_memory/shared_tensors.h"

namespace convlane::rest {

// Of a request's JSON, and of the tensors that a reply may hold as JSON.
inline constexpr size_t kMaxJsonBytes = size_t{32} << 20;

// What a request says of its reply.
struct ReplyWishes {
  bool IsBinary(const std::string& output) const {
    const auto own = is_binary.find(output);
    return own != is_binary.end() ? own->second : all_binary;
  }

  std::string id;
  bool all_binary = false;
  std::map<std::string, bool> is_binary;
};

// `binary` is what follows the JSON: the data of the inputs that have a binary_data_size, in turn.
absl::StatusOr<models::Request> ReadKServeRequest(const absl::Cord& json, absl::Cord binary,
                                                  shm::SharedTensors& shared, ReplyWishes& wishes);

}  // namespace convlane::rest
