#include "server/request/tensors.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/formulas.h"
#include "server/request/parameters.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

template <class T>
std::vector<int> Ranking(std::span<const T> scores, int64_t k) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  k = std::min<int64_t>(k, std::ssize(order));
  std::ranges::partial_sort(order, order.begin() + k, [&](int a, int b) {
    return RanksBefore<T>({scores[a], a}, {scores[b], b}, true);
  });
  order.resize(k);
  return order;
}

}  // namespace

absl::StatusOr<TensorType> CheckedType(const WireTensor& input, DType dtype) {
  const auto refuse = [&](const auto&... pieces) {
    return Invalid("input ", Quoted(input.name), pieces...);
  };
  absl::StatusOr<TensorType> type = TensorType::Make(dtype, input.shape);
  if (!type.ok()) return refuse(": ", type.status().message());
  if (type->elements() == 0)
    return refuse(" has the shape ", ToString(input.shape), ": it is empty");
  if (std::cmp_not_equal(input.data.size(), type->bytes())) {
    return refuse(" has ", input.data.size(), " bytes; ", ToString(*type), " needs ",
                  type->bytes());
  }
  return type;
}

absl::StatusOr<std::vector<absl::Cord>> SplitBytes(const WireTensor& input, int64_t count) {
  std::vector<absl::Cord> elements;
  absl::Cord rest = input.data;
  while (std::ssize(elements) < count) {
    uint32_t length = 0;
    CopyCord(rest.Subcord(0, sizeof(length)), reinterpret_cast<std::byte*>(&length));
    if (rest.size() < sizeof(length) + length) {
      return Invalid("input ", Quoted(input.name), " ends inside element ", elements.size(),
                     "; each BYTES element must follow its length in 4 bytes");
    }
    elements.push_back(rest.Subcord(sizeof(length), length));
    rest.RemovePrefix(sizeof(length) + length);
  }
  if (rest.empty()) return elements;
  return Invalid("input ", Quoted(input.name), " has ", rest.size(), " bytes after its ", count,
                 " elements");
}

absl::Cord ToCord(const Tensor& tensor) {
  const std::span<const char> bytes = tensor.values<char>();
  return absl::MakeCordFromExternal({bytes.data(), bytes.size()}, [tensor] {});
}

void CopyCord(const absl::Cord& from, std::byte* to) {
  for (const std::string_view piece : from.Chunks()) {
    std::memcpy(to, piece.data(), piece.size());
    to += piece.size();
  }
}

WireTensor ToWire(std::string name, const Tensor& tensor) {
  return {std::move(name), std::string(ToString(tensor.dtype())), tensor.shape(), ToCord(tensor)};
}

WireTensor ToWire(std::string name, Dims shape, std::span<const std::string> elements) {
  std::string data;
  for (const std::string& element : elements) {
    const auto length = static_cast<uint32_t>(element.size());
    data.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(element);
  }
  return {std::move(name), std::string(kBytes), std::move(shape), absl::Cord(std::move(data))};
}

absl::Status CheckInputParameters(std::string_view name, const Parameters& given) {
  if (given.empty()) return absl::OkStatus();
  return About("input " + Quoted(name), ParameterReader(given).RefuseOthersOnTensor());
}

absl::StatusOr<RequestedOutput> ReadRequestedOutput(std::string name, const Parameters& given) {
  ParameterReader parameters(given);
  ASSIGN_OR_RETURN(const int classes, parameters.Integer("classification", 0, INT32_MAX, 0));
  RETURN_IF_ERROR(About("output " + Quoted(name), parameters.RefuseOthersOnTensor()));
  return RequestedOutput{.name = std::move(name), .classification = classes};
}

absl::StatusOr<std::vector<int>> FindOutputs(std::span<const RequestedOutput> requested,
                                             std::span<const TensorSpec> specs) {
  std::vector<int> indices(requested.empty() ? specs.size() : 0);
  std::iota(indices.begin(), indices.end(), 0);
  for (const RequestedOutput& output : requested) {
    const auto found = std::ranges::find(specs, output.name, &TensorSpec::name);
    if (found == specs.end()) {
      return Invalid("there is no output ", Quoted(output.name),
                     DidYouMean(output.name, NamesOf(specs)), "; there are ",
                     ListNames(NamesOf(specs)));
    }
    const auto index = static_cast<int>(found - specs.begin());
    if (std::ranges::count(indices, index) > 0) {
      return Invalid("output ", Quoted(output.name), " is requested twice");
    }
    indices.push_back(index);
  }
  return indices;
}

std::vector<std::string_view> NamesOf(std::span<const TensorSpec> specs) {
  std::vector<std::string_view> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

std::vector<int> BestOf(std::span<const float> scores, int64_t k) { return Ranking(scores, k); }
std::vector<int> BestOf(std::span<const int64_t> scores, int64_t k) { return Ranking(scores, k); }

}  // namespace convlane::models
