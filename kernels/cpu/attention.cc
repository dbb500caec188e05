// Attention in FP32. Each thread takes a block of queries through oneDNN's products, so that only
// that block's scores exist, in its cache.
#include <algorithm>
#include <atomic>
#include <cfloat>
#include <vector>

#include "kernels/cpu/planners.h"
#include "kernels/host/parallel.h"
#include "kernels/host/vector_math.h"
#include "kernels/ops/arithmetic.h"
#include "oneapi/dnnl/dnnl.h"

namespace convlane::cpu {
namespace {

// Each product repacks the keys or the values, so a block has as many queries as these allow.
constexpr int64_t kMostBlockQueries = 256;
constexpr int64_t kBlockScores = 1 << 18;

// The rows of one head, from one row on.
struct Matrix {
  Matrix(const Operand& operand, const Bindings& bindings, int64_t head, int64_t first_row)
      : data(bindings.Address<float>(operand)),
        columns(operand.view.shape.back()),
        row_stride(operand.view.shape.end()[-2] > 1 ? operand.view.strides.end()[-2] : columns),
        column_stride(operand.view.strides.back()) {
    const View& view = operand.view;
    for (int axis = view.rank() - 3; axis >= 0; head /= view.shape[axis--]) {
      data += head % view.shape[axis] * view.strides[axis];
    }
    data += first_row * row_stride;
  }

  float* operator[](int64_t row) const { return data + row * row_stride; }

  float* data;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
};

void AddBias(float* scores, std::span<const Matrix> biases, int64_t query) {
  const Matrix& across = biases.back();
  const float* terms = across[query];
  for (int64_t row = 0; row < (biases.size() > 1 ? biases[0].columns : 1); ++row) {
    const float shared = biases.size() > 1 ? biases[0][query][row * biases[0].column_stride] : 0;
    for (int64_t i = 0; i < across.columns; ++i) {
      *scores++ += shared + terms[i * across.column_stride];
    }
  }
}

// Turns scores into weights, and returns what normalises them.
float Weigh(float* scores, int64_t count) {
  float peak = -FLT_MAX;  // Finite, so that a row of minus infinity weighs nothing.
#pragma omp simd reduction(max : peak)
  for (int64_t i = 0; i < count; ++i) peak = scores[i] > peak ? scores[i] : peak;
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < count; ++i) {
    // The vector exponential is slow where it underflows, as it does under every mask.
    constexpr float kLeast = -87;
    const float distance = scores[i] - peak;
    const float weight = expf(distance < kLeast ? kLeast : distance);
    scores[i] = distance < kLeast ? 0 : weight;
    total += scores[i];
  }
  return total == 0 ? 0 : 1 / total;
}

class Blocks {
 public:
  explicit Blocks(const Step& step)
      : step_(step),
        queries_(step.output().view.shape.end()[-2]),
        keys_(step.input(Attention::kKeys).view.shape.end()[-2]),
        heads_(step.output().view.elements() / queries_ / step.output().view.shape.back()) {
    const int64_t most = std::clamp<int64_t>(kBlockScores / keys_, 16, kMostBlockQueries);
    const int64_t wanted =
        std::max(CeilDiv(queries_, most), CeilDiv<int64_t>(host::TeamSize(), heads_));
    block_queries_ = CeilDiv(queries_, wanted);
    blocks_per_head_ = CeilDiv(queries_, block_queries_);
  }

  absl::Status operator()(const Bindings& bindings) const {
    const host::FlushSubnormals flush;
    std::atomic<bool> failed = false;
    host::ParallelFor(
        heads_ * blocks_per_head_, heads_ * queries_ * keys_, [&](int64_t begin, int64_t end) {
          std::vector<float> scores(block_queries_ * keys_);
          for (int64_t block = begin; block < end; ++block) {
            if (!Attend(block / blocks_per_head_, block % blocks_per_head_ * block_queries_,
                        scores.data(), bindings)) {
              failed = true;
            }
          }
        });
    return failed ? absl::ResourceExhaustedError("oneDNN: no memory for a product")
                  : absl::OkStatus();
  }

 private:
  bool Attend(int64_t head, int64_t first, float* scores, const Bindings& bindings) const {
    const int64_t count = std::min(block_queries_, queries_ - first);
    const Matrix queries(step_.input(Attention::kQueries), bindings, head, first);
    const Matrix keys(step_.input(Attention::kKeys), bindings, head, 0);
    const Matrix values(step_.input(Attention::kValues), bindings, head, 0);
    const Matrix result(step_.output(), bindings, head, first);
    std::vector<Matrix> biases;
    for (const Operand& bias : std::span(step_.inputs()).subspan(Attention::kBias)) {
      biases.emplace_back(bias, bindings, head, first);
    }

    if (dnnl_sgemm('N', 'T', count, keys_, keys.columns, std::get<Attention>(step_.op()).scale,
                   queries.data, queries.row_stride, keys.data, keys.row_stride, 0, scores,
                   keys_) != dnnl_success) {
      return false;
    }
    std::array<float, kMostBlockQueries> normalisers{};
    for (int64_t query = 0; query < count; ++query) {
      if (!biases.empty()) AddBias(scores + query * keys_, biases, query);
      normalisers[query] = Weigh(scores + query * keys_, keys_);
    }
    if (dnnl_sgemm('N', 'N', count, result.columns, keys_, 1, scores, keys_, values.data,
                   values.row_stride, 0, result.data, result.row_stride) != dnnl_success) {
      return false;
    }
    for (int64_t query = 0; query < count; ++query) {
      for (float& value : std::span(result[query], result.columns)) value *= normalisers[query];
    }
    return true;
  }

  Step step_;
  int64_t queries_;
  int64_t keys_;
  int64_t heads_;
  int64_t block_queries_;
  int64_t blocks_per_head_;
};

}  // namespace

std::optional<View> RestageAttention(const View& view) {
  const bool has_rows = view.strides.back() == 1 &&
                        (view.shape.end()[-2] == 1 || view.strides.end()[-2] >= view.shape.back());
  if (view.dtype == DType::kFloat32 && has_rows) return std::nullopt;
  return View::Dense(view.type().WithDType(DType::kFloat32));
}

Task PlanAttention(const Step& step) { return TaskFor(step, {"blocks of queries", Blocks(step)}); }

}  // namespace convlane::cpu
