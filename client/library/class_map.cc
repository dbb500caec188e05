#include "client/library/class_map.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::client {

absl::StatusOr<ClassMap> ReadClassMap(const InferReply& reply) {
  ASSIGN_OR_RETURN(const NamedTensor class_output, reply.Output("class_map"));
  ASSIGN_OR_RETURN(const NamedTensor region_output, reply.Output("region"));
  ASSIGN_OR_RETURN(const Tensor classes, class_output.ToTensor());
  ClassMap map{classes};
  ASSIGN_OR_RETURN(const Tensor region, region_output.ToTensor());
  const std::vector<float> corners = region.ToFloats();
  const DType dtype = map.classes.dtype();
  if ((dtype != DType::kUint8 && dtype != DType::kInt32) || map.classes.shape().size() < 2 ||
      map.classes.bytes().empty() || corners.size() < map.region.size()) {
    return absl::DataLossError(absl::StrCat("the reply's ", ToString(class_output), " and ",
                                            ToString(region_output), " are not a class map"));
  }
  std::copy_n(corners.begin(), map.region.size(), map.region.begin());
  if (const absl::StatusOr<NamedTensor> labels = reply.Output("labels"); labels.ok()) {
    ASSIGN_OR_RETURN(map.labels, labels->ToStrings());
  }
  return map;
}

}  // namespace convlane::client
