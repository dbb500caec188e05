// Results as JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "client/library/answer.h"

namespace convlane::results {

using Json = nlohmann::ordered_json;

// With a line end. Bytes that are not UTF-8 are replaced.
std::string Dump(const Json& json, int indent = -1);
// The double with a float's shortest digits: 0.3, not 0.30000001192092896.
double Short(double value);

// A lone answer is itself, and several are a list.
Json ResultJson(const client::Answers& answers);
Json TensorsJson(const std::vector<client::TensorInfo>& tensors);
std::string ToJson(const client::Answers& answers);

}  // namespace convlane::results
