// A request to a model.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "server/core/exchange.h"
#include "server/models/model.h"

namespace convlane::core {

struct InferReply {
  std::vector<models::WireTensor> outputs;
  models::Parameters
      parameters;  // The back end, a frame's task and, if the request asked, the times.
};

class Inference final : public Exchange {
 public:
  using Respond = absl::AnyInvocable<void(absl::StatusOr<InferReply>)>;
  using Exchange::Exchange;

  // An empty version means the highest.
  absl::Status FindModel(std::string_view name, std::string_view version);
  const models::Model* model() const { return model_.get(); }  // Null until it is found.

  // Never waits. `respond` is called once, on any thread, perhaps before this returns.
  void Run(models::Request request, Respond respond);

 private:
  absl::StatusOr<Wishes> ReadWishes();
  absl::StatusOr<PlacedJob> MakeJob(const Backend* wished) override;
  InferReply TakeReply();
  metrics::Labels labels() const override;

  models::ModelHandle model_;
  models::Request request_;
  bool wants_timing_ = false;
  std::unique_ptr<models::InferJob> job_;
};

}  // namespace convlane::core
