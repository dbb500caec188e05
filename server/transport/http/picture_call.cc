// POST /v1/models/NAME
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/results/json.h"
#include "server/frames/frame_input.h"
#include "server/request/tensors.h"
#include "server/transport/http/apis.h"
#include "text/quoted.h"

namespace convlane::rest {
namespace {

// The times among a reply's parameters, as a browser's tools show them.
std::string ServerTiming(const models::Parameters& parameters) {
  std::string header;
  for (const auto& [name, value] : parameters) {
    if (!name.ends_with("_us")) continue;
    absl::StrAppend(&header, header.empty() ? "" : ", ", absl::StripSuffix(name, "_us"),
                    ";dur=", std::get<int64_t>(value) / 1e3);
  }
  return header;
}

class Picture final : public Translation {
 public:
  explicit Picture(Request request) : request_(std::move(request)) {}

  absl::StatusOr<models::Request> Read(const models::Model& /*model*/) override {
    if (request_.Header("content-type").starts_with("multipart/")) {
      return Invalid(
          "the body is a form; send the file itself, as with curl --data-binary @photo.jpg");
    }
    // Every picture file has zero bytes, which curl -d leaves out.
    may_be_stripped_ = request_.Header("content-type") == "application/x-www-form-urlencoded" &&
                       !request_.body.Contains(std::string_view("\0", 1));
    ASSIGN_OR_RETURN(models::Request request, FrameRequest(std::move(request_.body)));
    for (auto& [name, value] : request_.query) {
      if (!request.parameters.emplace(name, std::move(value)).second) {
        return Invalid("parameter ", Quoted(name), " is given more than once");
      }
    }
    return request;
  }

  absl::StatusOr<Response> Write(const models::Model& /*model*/, core::InferReply reply) override {
    ASSIGN_OR_RETURN(const client::Answers answers, client::ReadAnswers(AsClientsSeeIt(reply)));
    Response response{.body = absl::Cord(results::ToJson(answers))};
    if (std::string times = ServerTiming(reply.parameters); !times.empty()) {
      response.headers.emplace_back("Server-Timing", std::move(times));
    }
    const auto [truncated, cut] = client::OmissionsOf(answers);
    if (truncated) response.headers.emplace_back("Convlane-Truncated", "true");
    if (!cut.empty()) response.headers.emplace_back("Convlane-Cut", "true");
    return response;
  }

  Response Refuse(const absl::Status& why) const override {
    if (!may_be_stripped_ || !absl::IsInvalidArgument(why)) return Refusal(why);
    return Refusal(Invalid(why.message(), "; with curl, send a file as --data-binary @photo.jpg"));
  }

 private:
  Request request_;
  bool may_be_stripped_ = false;
};

}  // namespace

std::unique_ptr<Translation> PictureCall(Request request) {
  return std::make_unique<Picture>(std::move(request));
}

absl::StatusOr<models::Request> FrameRequest(absl::Cord file) {
  if (file.empty()) return Invalid("the request holds no picture");
  const Dims shape = {static_cast<int64_t>(file.size())};
  return models::Request{
      .inputs = {{std::string(models::kFrameInput), "UINT8", shape, std::move(file)}}};
}

client::InferReply AsClientsSeeIt(const core::InferReply& reply) {
  client::InferReply seen{.parameters = {reply.parameters.begin(), reply.parameters.end()}};
  for (const models::WireTensor& output : reply.outputs) {
    Tensor raw(*TensorType::Make(DType::kUint8, {static_cast<int64_t>(output.data.size())}));
    models::CopyCord(output.data, raw.mutable_bytes().data());
    seen.outputs.push_back({{output.name, output.datatype, output.shape}, std::move(raw)});
  }
  return seen;
}

}  // namespace convlane::rest
