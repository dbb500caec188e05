#include "server/transport/http/translation.h"

#include <utility>

namespace convlane::rest {
namespace {

// Each takes about a millisecond.
constexpr int64_t kQuickToReadBytes = 2 << 20;
constexpr size_t kQuickToWriteBytes = 64 << 10;

class Translating : public std::enable_shared_from_this<Translating> {
 public:
  Translating(core::Service& service, ThreadPool& translators,
              const std::shared_ptr<const core::Call>& call, int64_t request_bytes,
              std::unique_ptr<Translation> translation, Respond respond)
      : translators_(translators),
        inference_(service, call, request_bytes),
        reading_(std::in_place, service.admission(), call->account),
        translation_(std::move(translation)),
        respond_(std::move(respond)) {}

  void Start(const ModelName& model) {
    const absl::Status found = inference_.FindModel(model.name, model.version);
    if (!found.ok()) return Conclude(found);
    const int64_t bytes = translation_->bytes_to_read();
    if (bytes <= kQuickToReadBytes) return Read();
    if (const absl::Status room = reading_->Reserve(bytes); !room.ok()) return Conclude(room);
    translators_.Post([self = shared_from_this()] { self->Read(); });
  }

 private:
  void Read() {
    absl::StatusOr<models::Request> request = translation_->Read(*inference_.model());
    reading_.reset();
    if (!request.ok()) return Conclude(request.status());
    inference_.Run(*std::move(request),
                   [self = shared_from_this()](auto reply) { self->Write(std::move(reply)); });
  }

  void Write(absl::StatusOr<core::InferReply> reply) {
    reply = translation_->Deliver(std::move(reply));
    if (!reply.ok()) return Conclude(reply.status());
    const bool is_slow = translation_->IsSlowToWrite(*reply);
    auto write = [self = shared_from_this(), reply = *std::move(reply)]() mutable {
      self->Conclude(self->translation_->Write(*self->inference_.model(), std::move(reply)));
    };
    is_slow ? translators_.Post(std::move(write)) : write();
  }

  void Conclude(absl::StatusOr<Response> outcome) {
    const absl::Status status = outcome.status();
    Response response = status.ok() ? *std::move(outcome) : translation_->Refuse(status);
    response.ticket = inference_.Close(status, static_cast<int64_t>(response.body.size()));
    respond_(std::move(response));
  }

  ThreadPool& translators_;
  core::Inference inference_;
  std::optional<core::Admission::Ticket> reading_;
  const std::unique_ptr<Translation> translation_;
  Respond respond_;
};

}  // namespace

bool Translation::IsSlowToWrite(const core::InferReply& reply) const {
  size_t bytes = 0;
  for (const models::WireTensor& output : reply.outputs) bytes += output.data.size();
  return bytes > kQuickToWriteBytes;
}

void Infer(core::Service& service, ThreadPool& translators,
           const std::shared_ptr<const core::Call>& call, const ModelName& model,
           int64_t request_bytes, std::unique_ptr<Translation> translation, Respond respond) {
  std::make_shared<Translating>(service, translators, call, request_bytes, std::move(translation),
                                std::move(respond))
      ->Start(model);
}

}  // namespace convlane::rest
