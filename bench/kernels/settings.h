// What every kind of benchmark is told.
#pragma once

#include <string>

#include "kernels/cuda/backend.h"
#include "server/engine/plan.h"

namespace convlane::bench {

struct Settings {
  std::string backend = "auto";
  cuda::Options cuda;
  bool tune = true;

  // For floors; by default an H100's, as measured.
  double fp16_teraflops = 790;
  double fp32_teraflops = 60;
  double terabytes_per_second = 3;

  engine::PeakRates PeakFor(DType dtype) const {
    constexpr double kTera = 1e12;
    return {kTera * (dtype == DType::kFloat16 ? fp16_teraflops : fp32_teraflops),
            kTera * terabytes_per_second};
  }
};

}  // namespace convlane::bench
