// Times whole ONNX networks.
#pragma once

#include <cstdint>
#include <filesystem>
#include <ostream>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "bench/kernels/settings.h"
#include "kernels/ops/tensor.h"

namespace convlane::bench {

struct NetworkRun {
  std::filesystem::path path;
  int64_t batch = 0;  // 0 keeps the file's.
  DType precision = DType::kFloat16;
  Dims size;  // Of the first input's last axes, where the file leaves them open.
};

// "PATH", "PATH@BATCH" or "PATH@BATCH:fp32". What it leaves out comes from `defaults`.
absl::StatusOr<NetworkRun> ParseNetworkRun(std::string_view text, NetworkRun defaults);

// Prints a line for each network, and with `steps` one for each of its tasks. Where a folder
// test_data_set_0 lies beside the file, its inputs are used and its outputs checked.
absl::Status TimeNetworks(std::span<const NetworkRun> runs, const Settings& settings, bool steps,
                          std::ostream& out);

}  // namespace convlane::bench
