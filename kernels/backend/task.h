// What a back end makes of a program: tasks that are ready to run once given addresses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend/device.h"
#include "kernels/ops/program.h"

namespace convlane {

// Constants rearranged for a kernel. The choice of a kernel never depends on constants' values,
// so a plan can be given new ones by packing again.
struct Packing {
  // Equal formats and equal constants give equal bytes, which plans then share.
  std::string format;
  std::vector<int> constants;  // Buffer indices.
  int64_t bytes = 0;
  // Fills all of `packed`, in host memory, from the tensors of `constants`.
  std::function<absl::Status(std::span<const Tensor> constants, std::span<std::byte> packed)> pack;
};

// The addresses for one run of one task, in the device's memory.
struct Bindings {
  std::span<std::byte* const> buffers;  // By buffer index.
  std::span<std::byte* const> packed;   // One for each of the task's packings.
  StreamHandle stream = nullptr;

  // The operand's element (0, 0, ...).
  template <class T = std::byte>
  T* Address(const Operand& operand) const {
    return reinterpret_cast<T*>(buffers[operand.buffer] +
                                operand.view.offset * SizeOf(operand.view.dtype));
  }
};

// One way to run a task. It owns what it needs: the program may be gone when it runs.
struct Kernel {
  std::string name;  // "wgmma halo 128x64"
  std::function<absl::Status(const Bindings&)> run;
};

struct Task {
  std::string provider;    // Whose code runs: "cuda", "cudnn" or "cpu".
  std::vector<int> steps;  // The program's steps that it does, or helps with.
  // Everything that it touches, workspace included, but for packed constants. The order of tasks
  // and the reuse of buffers are worked out from these alone.
  std::vector<Operand> reads;
  std::vector<Operand> writes;
  std::vector<Packing> packings;
  // At least one, the expected fastest first. A plan may time them and keep the best.
  std::vector<Kernel> kernels;
};

// Tasks in an order that is right to run, and the program's buffers followed by the temporaries
// that the back end added. A buffer that no task or port touches gets no memory.
struct Compiled {
  Program program;
  std::vector<Task> tasks;
};

}  // namespace convlane
