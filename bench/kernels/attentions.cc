#include "absl/strings/str_format.h"
#include "bench/kernels/workloads.h"
#include "tests/tester/attention.h"

namespace convlane::bench {

std::vector<Workload> Attentions() {
  struct Row {
    const char* network;
    int64_t batch, heads, queries, keys, size;
    std::vector<Dims> biases;
  };
  const Row rows[] = {
      {"ViT-B", 1, 12, 197, 197, 64},
      {"ViT-B", 32, 12, 197, 197, 64},
      {"CLIP ViT-L", 8, 16, 257, 257, 64},
      {"DINOv2-S", 1, 6, 1370, 1370, 64},
      {"RT-DETR", 1, 8, 400, 400, 32},
      {"ViT-B at 1024", 1, 12, 4096, 4096, 64},
      {"SigLIP So400m", 1, 16, 729, 729, 72},
      {"SegFormer-B0", 1, 1, 16384, 256, 32},
      {"Swin-T, with a bias", 512, 3, 49, 49, 32, {{3, 49, 49}}},
      {"SAM-B, with a grid bias", 1, 12, 4096, 4096, 64, {{12, 4096, 64}, {12, 4096, 64}}}};
  std::vector<Workload> workloads;
  for (const DType dtype : {DType::kFloat16, DType::kFloat32}) {
    for (const Row& row : rows) {
      workloads.push_back(
          {.group = absl::StrFormat("attention %s", ToString(dtype)),
           .name = absl::StrFormat("%dx%d heads of %d, %dx%d: %s", row.batch, row.heads, row.size,
                                   row.queries, row.keys, row.network),
           .test = test::AttentionCase({.dtype = dtype,
                                        .batch = row.batch,
                                        .heads = row.heads,
                                        .queries = row.queries,
                                        .keys = row.keys,
                                        .size = row.size},
                                       row.biases)});
    }
  }
  return workloads;
}

}  // namespace convlane::bench
