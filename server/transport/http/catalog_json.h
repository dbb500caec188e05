// The calls about the server and its models, with the JSON that Triton gives them.
#pragma once

#include "absl/status/statusor.h"
#include "server/core/catalog.h"
#include "server/transport/http/translation.h"

namespace convlane::rest {

using CatalogCall = absl::StatusOr<Response>(core::Catalog& catalog, const ModelName& model,
                                             const absl::Cord& body);

CatalogCall ServerLive, ServerReady, ServerMetadata;
CatalogCall ModelReady, ModelMetadata, ModelConfig, ModelStatistics;
CatalogCall RepositoryIndex, LoadModel, UnloadModel;

}  // namespace convlane::rest
