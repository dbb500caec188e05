#include "server/transport/http/routes.h"

#include <algorithm>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "kernels/backend/resources.h"
#include "server/core/refusal_log.h"
#include "server/transport/http/apis.h"
#include "server/transport/http/page/files.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::rest {
namespace {

constexpr int64_t kMaxQuestionBytes = 64 << 10;
// Of a form, which is parsed before its api_key is known.
constexpr int64_t kMaxFormBytes = 32 << 20;
constexpr int64_t kQuickFormBytes = 512 << 10;  // About a millisecond.

enum class Kind : uint8_t {
  kPublic,    // It needs no token.
  kQuestion,  // Its body is small.
  kInference,
  kPicture,  // Its parameters are in its query.
  kForm,     // The token may be in its body.
};

}  // namespace

Response Refused(const core::Call& call, const absl::Status& why, int status) {
  core::LogRefusal("an HTTP request", call.peer, why);
  Response response = Refusal(why);
  if (status != 0) response.status = status;
  return response;
}

struct Routes::Asked {
  Request request;
  ModelName model;
  std::shared_ptr<const core::Call> call;
  Respond respond;
};

struct Routes::Route {
  Route(std::string_view method, std::string_view path, Kind kind, Handler handle)
      : method(method),
        pattern(absl::StrSplit(path, '/', absl::SkipEmpty())),
        kind(kind),
        handle(std::move(handle)) {}

  // NAME stands for a model's name, which "versions" and a version may follow. REGION stands for
  // any other name.
  bool Matches(std::span<const std::string> path, ModelName& model) const {
    model = {};
    for (const std::string_view part : pattern) {
      const bool is_name = part == "NAME" || part == "REGION";
      if (path.empty() || (!is_name && part != path[0])) return false;
      const bool has_version = part == "NAME" && path.size() >= 3 && path[1] == "versions";
      if (is_name) model = {path[0], has_version ? path[2] : ""};
      path = path.subspan(has_version ? 3 : 1);
    }
    return path.empty();
  }

  std::string_view method;
  std::vector<std::string_view> pattern;
  Kind kind;
  Handler handle;
};

Routes::Routes(core::Service& service, const transport::Access& access, shm::Regions& regions,
               Options options)
    : service_(service),
      access_(access),
      regions_(regions),
      options_(std::move(options)),
      catalog_(service, options_.model_control, regions.options().is_on),
      translators_(std::clamp(UsableCores() / 2, 2, 8)),
      loaders_(options_.model_control ? core::Catalog::kLoaders : 0) {
  const auto file = [](std::string_view type, std::string_view text) {
    return [=](Asked asked) {
      asked.respond({.content_type = type,
                     .headers = {{"Content-Security-Policy",
                                  "default-src 'self'; img-src data:; frame-ancestors 'none'"},
                                 {"Cache-Control", "no-cache"}},
                     .body = absl::Cord(text)});
    };
  };
  const Handler detect = std::bind_front(&Routes::Detect, this);
  const auto kserve = [this](Request request, const core::Call& call) {
    return KServeCall(std::move(request), {regions_, service_.admission(), call});
  };
  const auto picture = [](Request request, const core::Call& /*call*/) {
    return PictureCall(std::move(request));
  };
  using enum Kind;
  // The first that matches counts.
  routes_ = {
      {"POST", "/v2/models/NAME/infer", kInference, ToModel(kserve)},
      {"POST", "/v1/models/NAME", kPicture, ToModel(picture)},
      {"POST", "/v1/vision/detection", kForm, detect},
      {"POST", "/v1/vision/custom/list", kQuestion, std::bind_front(&Routes::ListDetectors, this)},
      {"POST", "/v1/vision/custom/NAME", kForm, detect},
      {"GET", "/v2", kQuestion, FromCatalog(ServerMetadata)},
      {"GET", "/v2/health/live", kPublic, FromCatalog(ServerLive)},
      {"GET", "/v2/health/ready", kPublic, FromCatalog(ServerReady)},
      {"GET", "/v2/models/stats", kQuestion, FromCatalog(ModelStatistics)},
      {"GET", "/v2/models/NAME", kQuestion, FromCatalog(ModelMetadata)},
      {"GET", "/v2/models/NAME/ready", kQuestion, FromCatalog(ModelReady)},
      {"GET", "/v2/models/NAME/config", kQuestion, FromCatalog(ModelConfig)},
      {"GET", "/v2/models/NAME/stats", kQuestion, FromCatalog(ModelStatistics)},
      {"POST", "/v2/repository/index", kQuestion, FromCatalog(RepositoryIndex)},
      {"POST", "/v2/repository/models/NAME/load", kQuestion,
       FromCatalog(LoadModel, options_.model_control)},
      {"POST", "/v2/repository/models/NAME/unload", kQuestion,
       FromCatalog(UnloadModel, options_.model_control)},
      {"GET", "/v2/systemsharedmemory/status", kQuestion, FromRegions(RegionsStatus)},
      {"GET", "/v2/systemsharedmemory/region/REGION/status", kQuestion, FromRegions(RegionsStatus)},
      {"POST", "/v2/systemsharedmemory/region/REGION/register", kQuestion,
       FromRegions(RegisterRegion)},
      {"POST", "/v2/systemsharedmemory/region/REGION/unregister", kQuestion,
       FromRegions(UnregisterRegions)},
      {"POST", "/v2/systemsharedmemory/unregister", kQuestion, FromRegions(UnregisterRegions)},
      {"POST", "/v2/cudasharedmemory/unregister", kQuestion, FromRegions(UnregisterCudaRegions)},
      {"GET", "/", kPublic, file("text/html; charset=utf-8", kPageHtml)},
      {"GET", "/page.css", kPublic, file("text/css", kPageCss)},
      {"GET", "/page.js", kPublic, file("text/javascript", kPageJs)},
      {"GET", "/answers.js", kPublic, file("text/javascript", kAnswersJs)},
      {"GET", "/drawing.js", kPublic, file("text/javascript", kDrawingJs)},
  };
  WarnOfWrongDetector();
}

Routes::~Routes() = default;

const Routes::Route* Routes::Find(const Request& request, ModelName& model) const {
  const auto found = std::ranges::find_if(
      routes_, [&](const Route& route) { return route.Matches(request.path, model); });
  return found != routes_.end() ? &*found : nullptr;
}

std::optional<Response> Routes::Screen(const Request& request, const core::Call& call) const {
  ModelName model;
  const Route* route = Find(request, model);
  const auto path = [&] { return Quoted("/" + absl::StrJoin(request.path, "/")); };
  if (route == nullptr) return Refused(call, absl::NotFoundError("there is nothing at " + path()));
  if (request.method != route->method && (request.method != "HEAD" || route->method != "GET")) {
    Response response = Refused(call, Invalid(path(), " takes only ", route->method), 405);
    response.headers.emplace_back("Allow", route->method);
    return response;
  }
  if (route->kind != Kind::kPublic) {
    absl::Status allowed = CheckOrigin(request, options_.origins);
    const std::string_view token = request.Header("authorization");
    if (route->kind != Kind::kForm || !token.empty()) allowed.Update(access_.Authorize(token));
    if (!allowed.ok()) return Refused(call, allowed);
  }
  if ((route->kind == Kind::kInference || route->kind == Kind::kForm) && !request.query.empty()) {
    return Refused(call, Invalid(path(), " takes no query; put ",
                                 Quoted(request.query.front().first), " in the body"));
  }
  if (const std::string_view coding = request.Header("content-encoding");
      !coding.empty() && !absl::EqualsIgnoreCase(coding, "identity")) {
    return Refused(
        call, Invalid("the body is compressed as ", Quoted(coding), "; send it as it is"), 415);
  }
  const int64_t limit =
      std::min(options_.max_message_bytes,
               route->kind == Kind::kInference || route->kind == Kind::kPicture ? INT64_MAX
               : route->kind == Kind::kForm ? kMaxFormBytes
                                            : kMaxQuestionBytes);
  const int64_t bytes = request.content_length.value_or(request.body.size());
  if (bytes <= limit) return std::nullopt;
  return Refused(
      call,
      absl::ResourceExhaustedError(absl::StrCat(
          "the body has ", bytes, " bytes or more; ",
          limit == options_.max_message_bytes ? "--max-message" : "the limit here", " is ", limit)),
      413);
}

void Routes::Handle(Request request, std::shared_ptr<const core::Call> call, Respond respond) {
  ModelName model;
  const Route& route = *Find(request, model);
  route.handle({std::move(request), std::move(model), std::move(call), std::move(respond)});
}

Routes::Handler Routes::FromCatalog(CatalogCall* answer, bool is_slow) {
  return [=, this](Asked asked) {
    auto run = [=, this, asked = std::move(asked)]() mutable {
      absl::StatusOr<Response> response = answer(catalog_, asked.model, asked.request.body);
      asked.respond(response.ok() ? *std::move(response) : Refused(*asked.call, response.status()));
    };
    is_slow ? loaders_.Post(std::move(run)) : run();
  };
}

Routes::Handler Routes::FromRegions(RegionsCall* answer) {
  return [=, this](Asked asked) {
    absl::StatusOr<Response> response =
        answer(regions_, *asked.call, asked.model.name, asked.request.body);
    asked.respond(response.ok() ? *std::move(response) : Refused(*asked.call, response.status()));
  };
}

Routes::Handler Routes::ToModel(
    std::function<std::unique_ptr<Translation>(Request, const core::Call&)> translate) {
  return [this, translate = std::move(translate)](Asked asked) {
    const auto bytes = static_cast<int64_t>(asked.request.body.size());
    Infer(service_, translators_, asked.call, asked.model, bytes,
          translate(std::move(asked.request), *asked.call), std::move(asked.respond));
  };
}

void Routes::Detect(Asked asked) {
  // The form comes first, so that a stranger learns nothing of the models.
  const auto bytes = static_cast<int64_t>(asked.request.body.size());
  auto run = [this, bytes, asked = std::move(asked)]() mutable {
    absl::StatusOr<Form> form = ReadForm(asked.request);
    absl::Status status = form.status();
    if (status.ok() && asked.request.Header("authorization").empty()) {
      const std::string& key = (*form)["api_key"];
      status = access_.Authorize(key.empty() ? "" : "Bearer " + key);
    }
    if (status.ok() && asked.model.name.empty()) status = ChooseDetector(asked.model.name);
    if (!status.ok()) {
      core::LogRefusal("an HTTP request", asked.call->peer, status);
      return asked.respond(DeepStackRefusal(status));
    }
    Infer(service_, translators_, asked.call, asked.model, bytes, DeepStackCall(*std::move(form)),
          std::move(asked.respond));
  };
  bytes > kQuickFormBytes ? translators_.Post(std::move(run)) : run();
}

absl::Status Routes::ChooseDetector(std::string& name) const {
  const std::vector<std::string> names =
      options_.detector.empty() ? Detectors() : std::vector{options_.detector};
  if (names.empty()) return absl::NotFoundError("no detector is ready");
  name = names.front();
  if (names.size() == 1) return absl::OkStatus();
  return Invalid("there are several detectors (",
                 ListNames(std::vector<std::string_view>(names.begin(), names.end())),
                 "); call /v1/vision/custom/NAME, or name one with --detector");
}

// The model may still come, so the server starts anyway.
void Routes::WarnOfWrongDetector() const {
  if (options_.detector.empty()) return;
  const absl::StatusOr<models::ModelHandle> model = service_.repository().Find(options_.detector);
  if (model.ok() && IsDetector(**model)) return;
  LOG(WARNING) << "--detector is " << Quoted(options_.detector)
               << ", so /v1/vision/detection will fail: "
               << (model.ok() ? "that model is not a detector" : model.status().message());
}

void Routes::ListDetectors(Asked asked) {
  const auto append = [](std::string* list, const std::string& name) { *list += JsonString(name); };
  asked.respond(
      {.body = absl::Cord(absl::StrCat(R"({"success":true,"models":[)",
                                       absl::StrJoin(Detectors(), ",", append), "]}\n"))});
}

std::vector<std::string> Routes::Detectors() const {
  std::vector<std::string> names;
  for (const models::Repository::Entry& entry : service_.repository().Index()) {
    if (!names.empty() && names.back() == entry.name) continue;  // Another version.
    const absl::StatusOr<models::ModelHandle> model = service_.repository().Find(entry.name);
    if (model.ok() && IsDetector(**model)) names.push_back(entry.name);
  }
  return names;
}

}  // namespace convlane::rest
