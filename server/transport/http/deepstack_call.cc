// POST /v1/vision/detection and /v1/vision/custom/NAME, which video recorders call.
#include <Poco/Exception.h>
#include <Poco/MemoryStream.h>
#include <Poco/Net/MessageHeader.h>
#include <Poco/Net/MultipartReader.h>
#include <Poco/StreamCopier.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/transport/http/apis.h"
#include "text/quoted.h"

namespace convlane::rest {
namespace {

using Poco::Net::MessageHeader;

// Forms are read before their token is known, and Poco's time for a header grows as its square.
constexpr size_t kMaxFormFields = 32;
constexpr int kMaxFieldHeaders = 4;
constexpr int kMaxHeaderValueBytes = 1024;
constexpr size_t kMaxPredictions = 20;  // Frigate fails on one more.

// One parameter of a header's value, such as a Content-Type's boundary.
std::string ParameterOf(const std::string& header, const std::string& name) {
  std::string value;
  Poco::Net::NameValueCollection parameters;
  MessageHeader::splitParameters(header, value, parameters);
  return parameters.has(name) ? parameters.get(name) : "";
}

class DeepStack final : public Translation {
 public:
  explicit DeepStack(Form form) : form_(std::move(form)) {}

  absl::StatusOr<models::Request> Read(const models::Model& model) override {
    if (!IsDetector(model)) return Invalid("model ", Quoted(model.name()), " is not a detector");
    Form form = std::move(form_);
    if (!form.contains("image")) return Invalid("the form has no field 'image'");
    ASSIGN_OR_RETURN(models::Request request, FrameRequest(absl::Cord(std::move(form["image"]))));
    if (const std::string& least = form["min_confidence"]; !least.empty()) {
      request.parameters["score_threshold"] = least;
    }
    return request;
  }

  absl::StatusOr<Response> Write(const models::Model& /*model*/, core::InferReply reply) override {
    ASSIGN_OR_RETURN(const std::vector<client::Findings> frames,
                     ReadFindings(AsClientsSeeIt(reply)));
    const std::span all = frames.front().list;
    const std::span best = all.first(std::min(all.size(), kMaxPredictions));
    std::string json =
        absl::StrCat(R"({"success":true,"count":)", best.size(), R"(,"predictions":[)");
    for (const client::Finding& found : best) {
      const auto [x1, y1, x2, y2] = *found.box;
      absl::StrAppend(&json, &found == best.data() ? "" : ",", R"({"label":)",
                      JsonString(found.label), R"(,"confidence":)", found.score, R"(,"x_min":)",
                      std::lround(x1), R"(,"y_min":)", std::lround(y1), R"(,"x_max":)",
                      std::lround(x2), R"(,"y_max":)", std::lround(y2), "}");
    }
    return Response{.body = absl::Cord(json + "]}\n")};
  }

  Response Refuse(const absl::Status& why) const override {
    return DeepStackRefusal(
        {why.code(), absl::StrReplaceAll(why.message(), {{"score_threshold", "min_confidence"}})});
  }

 private:
  Form form_;
};

}  // namespace

absl::StatusOr<Form> ReadForm(Request& request) try {
  const std::string_view content_type =
      request.Header("content-type").substr(0, kMaxHeaderValueBytes);
  absl::Cord whole = std::move(request.body);
  const std::string_view body = whole.Flatten();
  const std::string boundary = ParameterOf(std::string(content_type), "boundary");
  if (!absl::StartsWithIgnoreCase(content_type, "multipart/form-data") || boundary.empty() ||
      boundary.size() > 70) {
    return Invalid("the body must be multipart/form-data, as with curl -F image=@photo.jpg");
  }
  Poco::MemoryInputStream stream(body.data(), static_cast<std::streamsize>(body.size()));
  Poco::Net::MultipartReader reader(stream, boundary);
  Form form;
  while (reader.hasNextPart()) {
    MessageHeader header;
    header.setAutoDecode(false);
    header.setFieldLimit(kMaxFieldHeaders);
    header.setValueLengthLimit(kMaxHeaderValueBytes);
    reader.nextPart(header);
    const std::string name = header.has("Content-Disposition")
                                 ? ParameterOf(header.get("Content-Disposition"), "name")
                                 : "";
    if (form.contains(name)) return Invalid("the form has more than one field ", Quoted(name));
    if (form.size() == kMaxFormFields)
      return Invalid("the form has over ", kMaxFormFields, " fields");
    Poco::StreamCopier::copyToString(reader.stream(), form[name]);
  }
  return form;
} catch (const Poco::Exception& error) {
  return Invalid("the form cannot be read: ", Sendable(error.message()));
}

bool IsDetector(const models::Model& model) {
  return model.frames() != nullptr && model.frames()->parameters.at("task") == "detect";
}

std::unique_ptr<Translation> DeepStackCall(Form form) {
  return std::make_unique<DeepStack>(std::move(form));
}

Response DeepStackRefusal(const absl::Status& why) {
  Response response = Refusal(why);
  response.body.RemovePrefix(1);
  response.body.Prepend(R"({"success":false,)");
  return response;
}

}  // namespace convlane::rest
