// What each path of the HTTP port does, and who may call it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend/thread_pool.h"
#include "server/core/catalog.h"
#include "server/transport/access/access.h"
#include "server/transport/http/catalog_json.h"
#include "server/transport/http/origin.h"
#include "server/transport/http/translation.h"

namespace convlane::rest {

// Logs the refusal too. A `status` replaces the one that `why` implies.
Response Refused(const core::Call& call, const absl::Status& why, int status = 0);

// Thread-safe. It outlives its requests.
class Routes {
 public:
  struct Options {
    OriginRules origins;
    int64_t max_message_bytes = 512 << 20;
    device::Clock::duration max_connection_age = device::Clock::duration::max();
    bool model_control = false;
    std::string detector;  // For /v1/vision/detection. If empty, the only one that is served.
  };

  Routes(core::Service& service, const transport::Access& access, shm::Regions& regions,
         Options options);
  ~Routes();

  const Options& options() const { return options_; }

  // The refusal of a request whose header has come, and perhaps some of its body, if it is clear by
  // now. Only a request that gets none may be handled.
  std::optional<Response> Screen(const Request& request, const core::Call& call) const;
  // Never waits. `respond` is called once, on any thread, perhaps before this returns.
  void Handle(Request request, std::shared_ptr<const core::Call> call, Respond respond);

 private:
  struct Route;
  struct Asked;
  using Handler = std::function<void(Asked)>;

  const Route* Find(const Request& request, ModelName& model) const;
  Handler FromCatalog(CatalogCall* answer, bool is_slow = false);
  Handler FromRegions(RegionsCall* answer);
  Handler ToModel(
      std::function<std::unique_ptr<Translation>(Request, const core::Call&)> translate);
  void Detect(Asked asked);
  absl::Status ChooseDetector(std::string& name) const;
  void WarnOfWrongDetector() const;
  void ListDetectors(Asked asked);
  std::vector<std::string> Detectors() const;

  core::Service& service_;
  const transport::Access& access_;
  shm::Regions& regions_;
  const Options options_;
  core::Catalog catalog_;
  std::vector<Route> routes_;
  ThreadPool translators_;
  ThreadPool loaders_;
};

}  // namespace convlane::rest
