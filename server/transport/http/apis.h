// The HTTP APIs through which a model is called.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "client/library/inference.h"
#include "server/transport/http/translation.h"
#include "server/transport/shared_memory/shared_tensors.h"

namespace convlane::rest {

// KServe's v2 protocol, with Triton's binary tensors.
std::unique_ptr<Translation> KServeCall(Request request, shm::SharedTensors shared);

// A picture file as the body, parameters in the query, and the command's JSON as the reply.
std::unique_ptr<Translation> PictureCall(Request request);

// DeepStack's and CodeProject.AI's, whose request is a form.
using Form = std::map<std::string, std::string>;
absl::StatusOr<Form> ReadForm(Request& request);  // Takes its body.
bool IsDetector(const models::Model& model);
std::unique_ptr<Translation> DeepStackCall(Form form);
Response DeepStackRefusal(const absl::Status& why);

// For the last two.

// Refuses an empty file.
absl::StatusOr<models::Request> FrameRequest(absl::Cord file);
client::InferReply AsClientsSeeIt(const core::InferReply& reply);

}  // namespace convlane::rest
