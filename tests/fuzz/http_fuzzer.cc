// An HTTP request, from its bytes to its response, on the CPU with the models in models/. The first
// byte chooses the size of the pieces that the rest arrives in.
#include <future>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/transport/http/routes.h"
#include "server/transport/http/wire.h"
#include "tests/fuzz/service.h"

namespace convlane::test {
namespace {

rest::Routes& TheRoutes() {
  static const auto* const access = transport::Access::Open({}).value().release();
  static auto& routes = *new rest::Routes(TheService(), *access, TheRegions(), {});
  return routes;
}

// A mutation would rarely keep the lengths right, so these marks stand for them.
std::string WithLengths(std::string_view request) {
  const size_t end = request.find("\r\n\r\n");
  if (end == std::string_view::npos) return std::string(request);
  const std::string_view body = request.substr(end + 4);
  return absl::StrCat(
      absl::StrReplaceAll(request.substr(0, end + 4), {{"$BODY", absl::StrCat(body.size())},
                                                       {"$JSON", absl::StrCat(body.find('\0'))}}),
      body);
}

// Protobuf refuses a second key.
void KeepToTheKey(rest::Request& request) {
  if (request.path.empty() || request.path.back() != "register") return;
  request.body.Prepend(absl::StrCat(R"({"key":")", TheKey(), R"(",)"));
}

void CheckResponse(const rest::Response& response) {
  CHECK_NE(response.status, 500) << response.body;
  size_t json_bytes = response.content_type == "application/json" ? response.body.size() : 0;
  for (const auto& [name, value] : response.headers) {
    CHECK_EQ(value.find_first_of("\r\n"), std::string::npos);
    if (name == "Inference-Header-Content-Length") CHECK(absl::SimpleAtoi(value, &json_bytes));
  }
  CHECK(json_bytes == 0 ||
        nlohmann::json::accept(std::string(response.body.Subcord(0, json_bytes))));
}

void Serve(std::string_view bytes, size_t piece_bytes) {
  rest::RequestReader reader;
  for (size_t at = 0; at < bytes.size() && !reader.is_done(); at += piece_bytes) {
    absl::Cord piece = InPieces(bytes.substr(at, piece_bytes), piece_bytes);
    while (!piece.empty() && !reader.is_done()) {
      if (const absl::Status status = reader.Take(piece); !status.ok())
        return CheckResponse(rest::Refusal(status));
    }
  }
  if (!reader.has_header()) return;
  const std::shared_ptr<core::Call> call = NewCall();
  if (const auto refusal = TheRoutes().Screen(reader.request(), *call))
    return CheckResponse(*refusal);
  if (!reader.is_done()) return;
  KeepToTheKey(reader.request());
  std::promise<rest::Response> promise;
  std::future<rest::Response> response = promise.get_future();
  TheRoutes().Handle(std::move(reader.request()), call,
                     [promise = std::move(promise)](rest::Response given) mutable {
                       promise.set_value(std::move(given));
                     });
  CheckResponse(response.get());
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0)
    Serve(WithLengths({reinterpret_cast<const char*>(data) + 1, size - 1}), 1 + 7 * data[0]);
  return 0;
}

}  // namespace convlane::test
