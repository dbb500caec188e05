#include "server/transport/http/kserve_request.h"

#include <simdjson.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "client/library/inference.h"
#include "server/request/parameters.h"
#include "server/request/tensors.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::rest {
namespace {

using simdjson::dom::element;
using Object = std::map<std::string_view, element>;

constexpr size_t kMaxDepth = kMaxRank + 5;  // A tensor's data may be nested as its shape is.
constexpr size_t kMaxEntries = 1024;        // Inputs, outputs or parameters.

// A member that is null counts as absent. With `known`, any other is refused.
absl::StatusOr<Object> ReadObject(std::string_view what, element value,
                                  std::initializer_list<std::string_view> known = {}) {
  simdjson::dom::object members;
  if (value.get(members)) return Invalid(what, " must be a JSON object");
  if (members.size() > kMaxEntries) return Invalid(what, " has over ", kMaxEntries, " members");
  Object object;
  for (const auto [name, member] : members) {
    if (known.size() > 0 && std::ranges::count(known, name) == 0) {
      return Invalid(what, " has no member ", Quoted(name), DidYouMean(name, known), "; there are ",
                     ListNames(known));
    }
    if (!member.is_null() && !object.emplace(name, member).second) {
      return Invalid(what, " has more than one ", Quoted(name));
    }
  }
  return object;
}

absl::StatusOr<std::string> ReadText(const Object& object, std::string_view name) {
  std::string_view text;
  const auto found = object.find(name);
  if (found != object.end() && found->second.get(text)) return Invalid(name, " must be a string");
  return std::string(text);
}

absl::StatusOr<std::vector<element>> ReadList(const Object& object, std::string_view name,
                                              size_t most) {
  const auto found = object.find(name);
  if (found == object.end()) return std::vector<element>();
  simdjson::dom::array list;
  if (found->second.get(list)) return Invalid(name, " must be a list");
  if (list.size() > most)
    return Invalid(name, " has ", list.size(), " entries; the limit is ", most);
  std::vector<element> entries;
  for (const element entry : list) entries.push_back(entry);
  return entries;
}

absl::StatusOr<models::Parameters> ReadParameters(const Object& owner) {
  models::Parameters parameters;
  const auto found = owner.find("parameters");
  if (found == owner.end()) return parameters;
  ASSIGN_OR_RETURN(const Object given, ReadObject("parameters", found->second));
  for (const auto& [name, value] : given) {
    models::Parameter& parameter = parameters[std::string(name)];
    if (value.is_bool()) {
      parameter = value.get_bool().value_unsafe();
    } else if (value.is_int64()) {
      parameter = value.get_int64().value_unsafe();
    } else if (value.is_number()) {
      parameter = value.get_double().value_unsafe();
    } else if (value.is_string()) {
      parameter = std::string(value.get_string().value_unsafe());
    } else {
      parameter = simdjson::minify(value);  // As over gRPC, a list comes as its JSON text.
    }
  }
  return parameters;
}

// Calls `take` for each value, however the lists are nested, until it returns false.
bool Flatten(element data, const auto& take) {
  simdjson::dom::array list;
  if (data.get(list)) return take(data);
  for (const element entry : list) {
    if (!Flatten(entry, take)) return false;
  }
  return true;
}

template <class T>
bool ReadNumber(element value, DType dtype, T& number) {
  if (dtype == DType::kBool) {
    number = static_cast<T>(value.is_bool() && value.get_bool().value_unsafe());
    return value.is_bool();
  }
  if constexpr (std::is_integral_v<T>) {
    int64_t whole = 0;
    if (value.get(whole) || static_cast<T>(whole) != whole) return false;
    number = static_cast<T>(whole);
    return true;
  } else {
    double real = 0;
    if (value.get(real) || std::abs(real) > std::numeric_limits<float>::max()) return false;
    number = static_cast<T>(static_cast<float>(real));
    return std::isfinite(static_cast<float>(number));
  }
}

// In the protocol's raw form. A type that no model takes is left for the model to refuse.
absl::StatusOr<std::string> Pack(element data, const std::string& datatype) {
  std::string raw;
  const auto append = [&](const auto& value) {
    raw.append(reinterpret_cast<const char*>(&value), sizeof(value));
  };
  bool fits = true;
  if (datatype == models::kBytes) {
    fits = Flatten(data, [&](element value) {
      std::string_view text;
      if (value.get(text)) return false;
      append(static_cast<uint32_t>(text.size()));
      raw.append(text);
      return true;
    });
  } else if (const std::optional<DType> dtype = client::ParseDType(datatype)) {
    VisitDType(*dtype, [&]<class T>(T) {
      fits = Flatten(data, [&](element value) {
        T number{};
        if (!ReadNumber(value, *dtype, number)) return false;
        append(number);
        return true;
      });
    });
  }
  if (!fits) return Invalid("its data holds a value that does not fit ", datatype);
  return raw;
}

absl::Status ReadType(const Object& object, models::WireTensor& input) {
  ASSIGN_OR_RETURN(input.datatype, ReadText(object, "datatype"));
  ASSIGN_OR_RETURN(const std::vector<element> shape, ReadList(object, "shape", kMaxRank));
  for (const element size : shape) {
    if (size.get(input.shape.emplace_back())) return Invalid("its shape must hold whole numbers");
  }
  return absl::OkStatus();
}

absl::Status ReadData(const Object& object, const models::Parameters& parameters,
                      absl::Cord& binary, models::WireTensor& input) {
  const bool is_binary = parameters.contains("binary_data_size");
  if (is_binary == object.contains("data")) {
    return Invalid("it needs either data, or the parameter binary_data_size");
  }
  if (!is_binary) {
    ASSIGN_OR_RETURN(input.data, Pack(object.at("data"), input.datatype));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(
      const int bytes,
      models::ParameterReader(parameters).Integer("binary_data_size", 0, INT32_MAX, 0));
  if (std::cmp_greater(bytes, binary.size())) {
    return Invalid("its binary_data_size is ", bytes, ", but only ", binary.size(),
                   " bytes are left after the JSON");
  }
  input.data = binary.Subcord(0, bytes);
  binary.RemovePrefix(bytes);
  return absl::OkStatus();
}

absl::StatusOr<models::WireTensor> ReadInput(element value, absl::Cord& binary,
                                             shm::SharedTensors& shared) {
  ASSIGN_OR_RETURN(
      const Object object,
      ReadObject("an input", value, {"name", "datatype", "shape", "data", "parameters"}));
  models::WireTensor input;
  ASSIGN_OR_RETURN(input.name, ReadText(object, "name"));
  const std::string subject = "input " + Quoted(input.name);
  RETURN_IF_ERROR(About(subject, ReadType(object, input)));
  ASSIGN_OR_RETURN(models::Parameters parameters, ReadParameters(object));
  ASSIGN_OR_RETURN(const bool is_shared, shared.ReadInput(parameters, input));
  RETURN_IF_ERROR(models::CheckInputParameters(input.name, parameters));
  if (!is_shared) {
    RETURN_IF_ERROR(About(subject, ReadData(object, parameters, binary, input)));
  } else if (object.contains("data") || parameters.contains("binary_data_size")) {
    return Invalid(subject, " has data, beside shared memory; use only one of them");
  }
  return input;
}

absl::StatusOr<models::RequestedOutput> ReadOutput(element value, shm::SharedTensors& shared,
                                                   ReplyWishes& wishes) {
  ASSIGN_OR_RETURN(const Object object, ReadObject("an output", value, {"name", "parameters"}));
  ASSIGN_OR_RETURN(std::string name, ReadText(object, "name"));
  ASSIGN_OR_RETURN(models::Parameters parameters, ReadParameters(object));
  RETURN_IF_ERROR(shared.PlaceOutput(parameters, name));
  ASSIGN_OR_RETURN(wishes.is_binary[name],
                   models::ParameterReader(parameters).Flag("binary_data", wishes.all_binary));
  return models::ReadRequestedOutput(std::move(name), parameters);
}

}  // namespace

absl::StatusOr<models::Request> ReadKServeRequest(const absl::Cord& json, absl::Cord binary,
                                                  shm::SharedTensors& shared, ReplyWishes& wishes) {
  simdjson::padded_string text(json.size());
  models::CopyCord(json, reinterpret_cast<std::byte*>(text.data()));
  simdjson::dom::parser parser;
  element root;
  simdjson::error_code error = parser.allocate(json.size(), kMaxDepth);
  if (!error) error = parser.parse(text).get(root);
  if (error) return Invalid("the request is not valid JSON: ", simdjson::error_message(error));

  // KServe's client also names the model here.
  ASSIGN_OR_RETURN(
      const Object object,
      ReadObject("the request", root, {"id", "inputs", "outputs", "parameters", "model_name"}));
  models::Request request;
  ASSIGN_OR_RETURN(wishes.id, ReadText(object, "id"));
  ASSIGN_OR_RETURN(request.parameters, ReadParameters(object));
  ASSIGN_OR_RETURN(wishes.all_binary,
                   models::ParameterReader(request.parameters).Flag("binary_data_output"));
  ASSIGN_OR_RETURN(const std::vector<element> inputs, ReadList(object, "inputs", kMaxEntries));
  for (const element input : inputs) {
    ASSIGN_OR_RETURN(request.inputs.emplace_back(), ReadInput(input, binary, shared));
  }
  if (!binary.empty()) return Invalid(binary.size(), " bytes after the JSON belong to no input");
  ASSIGN_OR_RETURN(const std::vector<element> outputs, ReadList(object, "outputs", kMaxEntries));
  for (const element output : outputs) {
    ASSIGN_OR_RETURN(request.outputs.emplace_back(), ReadOutput(output, shared, wishes));
  }
  return request;
}

}  // namespace convlane::rest
