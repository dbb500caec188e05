// The calls about the server, its models and shared memory, with the JSON that Triton gives them.
#pragma once

#include "absl/status/statusor.h"
#include "server/core/catalog.h"
#include "server/transport/http/translation.h"
#include "server/transport/shared_memory/regions.h"

namespace convlane::rest {

using CatalogCall = absl::StatusOr<Response>(core::Catalog& catalog, const ModelName& model,
                                             const absl::Cord& body);

CatalogCall ServerLive, ServerReady, ServerMetadata;
CatalogCall ModelReady, ModelMetadata, ModelConfig, ModelStatistics;
CatalogCall RepositoryIndex, LoadModel, UnloadModel;

// An empty name stands for all regions.
using RegionsCall = absl::StatusOr<Response>(shm::Regions& regions, const core::Call& call,
                                             const std::string& name, const absl::Cord& body);

RegionsCall RegisterRegion, UnregisterRegions, UnregisterCudaRegions, RegionsStatus;

}  // namespace convlane::rest
