// POST /v2/models/NAME/infer
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/request/tensors.h"
#include "server/transport/http/apis.h"
#include "server/transport/http/kserve_request.h"
#include "text/quoted.h"

namespace convlane::rest {
namespace {

// The parser's index and tape, and a tensor of 8 bytes for each "0,".
constexpr int64_t kBytesPerJsonByte = 20;

template <class T>
void AppendNumber(T number, DType dtype, std::string& json) {
  if constexpr (std::is_integral_v<T>) {
    if (dtype == DType::kBool) return absl::StrAppend(&json, number != 0 ? "true" : "false");
    absl::StrAppend(&json, int64_t{number});
  } else if (const auto real = static_cast<float>(number); std::isfinite(real)) {
    std::array<char, 32> digits{};
    json.append(digits.data(), std::to_chars(digits.begin(), digits.end(), real).ptr);
  } else {
    json += "null";  // JSON has no other way to say it.
  }
}

absl::Status AppendData(models::WireTensor& tensor, std::string& json) {
  if (tensor.datatype == models::kBytes) {
    ASSIGN_OR_RETURN(const std::vector<absl::Cord> texts,
                     SplitBytes(tensor, Product(tensor.shape)));
    json += absl::StrJoin(texts, ",", [](std::string* list, const absl::Cord& text) {
      *list += JsonString(std::string(text));
    });
    return absl::OkStatus();
  }
  const DType dtype = *client::ParseDType(tensor.datatype);
  const std::string_view bytes = tensor.data.Flatten();
  VisitDType(dtype, [&]<class T>(T number) {
    for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
      std::memcpy(&number, &bytes[at], sizeof(T));
      if (at > 0) json += ',';
      AppendNumber(number, dtype, json);
    }
  });
  return absl::OkStatus();
}

std::string JsonOf(const models::Parameters& parameters) {
  return absl::StrJoin(parameters, ",", [](std::string* json, const auto& member) {
    const auto* text = std::get_if<std::string>(&member.second);
    absl::StrAppend(
        json, JsonString(member.first), ":",
        text != nullptr ? JsonString(*text) : absl::StrCat(std::get<int64_t>(member.second)));
  });
}

class KServe final : public Translation {
 public:
  KServe(Request request, shm::SharedTensors shared)
      : body_(std::move(request.body)), json_bytes_(body_.size()), shared_(std::move(shared)) {
    const std::string_view length = request.Header("inference-header-content-length");
    if (!length.empty() &&
        (!absl::SimpleAtoi(length, &json_bytes_) || json_bytes_ > body_.size())) {
      fault_ = Invalid("Inference-Header-Content-Length is ", Quoted(length), ", but the body has ",
                       body_.size(), " bytes");
    } else if (json_bytes_ > kMaxJsonBytes) {
      fault_ = Invalid("the request has ", json_bytes_, " bytes of JSON; the limit is ",
                       kMaxJsonBytes, ": send large tensors as binary data");
    }
  }

  int64_t bytes_to_read() const override {
    return fault_.ok() ? kBytesPerJsonByte * json_bytes_ : 0;
  }

  absl::StatusOr<models::Request> Read(const models::Model& /*model*/) override {
    RETURN_IF_ERROR(fault_);
    const absl::Cord body = std::move(body_);
    return ReadKServeRequest(body.Subcord(0, json_bytes_), body.Subcord(json_bytes_, body.size()),
                             shared_, wishes_);
  }

  absl::StatusOr<core::InferReply> Deliver(absl::StatusOr<core::InferReply> outcome) override {
    return shared_.Deliver(std::move(outcome));
  }

  bool IsSlowToWrite(const core::InferReply& reply) const override {
    return BytesAsJson(reply) > 0 && Translation::IsSlowToWrite(reply);
  }

  absl::StatusOr<Response> Write(const models::Model& model, core::InferReply reply) override {
    if (const size_t bytes = BytesAsJson(reply); bytes > kMaxJsonBytes) {
      return Invalid("the outputs have ", bytes, " bytes; as JSON the limit is ", kMaxJsonBytes,
                     ": set the parameter binary_data_output");
    }
    std::string json =
        absl::StrCat(R"({"id":)", JsonString(wishes_.id), R"(,"model_name":)",
                     JsonString(model.name()), R"(,"model_version":")", model.version(),
                     R"(","parameters":{)", JsonOf(reply.parameters), R"(},"outputs":[)");
    Response response;
    bool has_binary = false;
    for (models::WireTensor& output : reply.outputs) {
      absl::StrAppend(&json, &output == reply.outputs.data() ? "" : ",", R"({"name":)",
                      JsonString(output.name), R"(,"datatype":")", output.datatype,
                      R"(","shape":[)", absl::StrJoin(output.shape, ","), "]");
      if (shared_.HoldsOutput(output.name)) {
        json += "}";
      } else if (wishes_.IsBinary(output.name)) {
        absl::StrAppend(&json, R"(,"parameters":{"binary_data_size":)", output.data.size(), "}}");
        response.body.Append(std::move(output.data));
        has_binary = true;
      } else {
        RETURN_IF_ERROR(AppendData(output, json.append(R"(,"data":[)")));
        json += "]}";
      }
    }
    json += "]}";
    if (has_binary) {
      response.content_type = "application/octet-stream";
      response.headers.emplace_back("Inference-Header-Content-Length", absl::StrCat(json.size()));
    }
    response.body.Prepend(std::move(json));
    return response;
  }

 private:
  size_t BytesAsJson(const core::InferReply& reply) const {
    size_t bytes = 0;
    for (const models::WireTensor& output : reply.outputs) {
      if (!wishes_.IsBinary(output.name)) bytes += output.data.size();
    }
    return bytes;
  }

  absl::Cord body_;
  size_t json_bytes_;
  shm::SharedTensors shared_;
  absl::Status fault_;
  ReplyWishes wishes_;
};

}  // namespace

std::unique_ptr<Translation> KServeCall(Request request, shm::SharedTensors shared) {
  return std::make_unique<KServe>(std::move(request), std::move(shared));
}

}  // namespace convlane::rest
