// Box decoding and NMS, in launches that need no cleared memory. sm_75 and up.
// Decode: 32 anchors a block and 8 threads an anchor, laid along whichever of the two is adjacent
//         in the head. Writes a rank for every slot, and a box and a class for each candidate.
// Select: one block a frame. Ranks -> keys in shared memory -> bitonic sort -> greedy suppression,
//         32 candidates at a time -> chosen slots. Its time follows the number of candidates.
// Gather: one block a frame. Usually the selecting block goes on to it, from its shared memory.
// Limits: at most 65,535 frames; Detect's kMaxCandidates and kMaxDetections size the shared memory.

#include "kernels/cuda/common/floats.cuh"
#include "kernels/cuda/common/sort.cuh"
#include "kernels/cuda/vision/detect.h"

namespace convlane::cuda {
namespace {

using Params = DetectParams;
constexpr int kScoreThreads = Params::kAnchorsPerBlock * Params::kThreadsPerAnchor;
constexpr int kSelectThreads = Params::kSelectThreads;
static_assert(sizeof(SelectShared) <= 64 * 1024, "Turing has 64 KiB of shared memory a block");

template <class T>
struct AnchorReader {
  const T* values;
  int64_t channel_stride;

  __device__ AnchorReader(const Params& p, int frame, int anchor)
      : values(static_cast<const T*>(p.head.data) + frame * p.head_frame_stride +
               anchor * p.anchor_stride),
        channel_stride(p.channel_stride) {}
  __device__ float operator()(int channel) const {
    return static_cast<float>(values[channel * channel_stride]);
  }
};

template <class T>
__device__ void ScoreBlock(const Params& p, float* best_scores, int* best_classes) {
  constexpr int kAnchors = Params::kAnchorsPerBlock;
  constexpr int kParts = Params::kThreadsPerAnchor;
  const int thread = static_cast<int>(threadIdx.x);
  const int frame = static_cast<int>(blockIdx.y);
  const int first_anchor = static_cast<int>(blockIdx.x) * kAnchors;

  const int slot = p.channels_adjacent ? thread / kParts : thread % kAnchors;
  const int part = p.channels_adjacent ? thread % kParts : thread / kAnchors;
  BestClass best;
  if (first_anchor + slot < p.anchors) {
    const AnchorReader<T> read(p, frame, first_anchor + slot);
    // COCO's 80 classes are then one round of loads.
#pragma unroll 10
    for (int c = part; c < p.op.score_count(); c += kParts) best.Add(read(p.op.scores_at + c), c);
  }
  best_scores[part * kAnchors + slot] = best.score;
  best_classes[part * kAnchors + slot] = best.index;
  __syncthreads();
  if (thread >= kAnchors) return;

  const int anchor = first_anchor + thread;
  const auto write = [&](int slot_in_frame, const Candidate& candidate) {
    const int64_t at = int64_t{frame} * p.slots + slot_in_frame;
    p.ranks[at] = candidate.rank;
    if (candidate.rank == Candidate::kRejected) return;
    p.boxes[at] = candidate.box;
    p.classes[at] = candidate.class_index;
  };
  if (anchor * p.op.classes_per_anchor >= p.slots) return;
  if (anchor >= p.anchors) {
    for (int i = 0; i < p.op.classes_per_anchor; ++i)
      write(anchor * p.op.classes_per_anchor + i, {});
    return;
  }
  best = {};
#pragma unroll
  for (int i = 0; i < kParts; ++i) {
    best.Merge({best_scores[i * kAnchors + thread], best_classes[i * kAnchors + thread]});
  }
  JudgeAnchor(p.op, p.table[frame], AnchorReader<T>(p, frame, anchor), anchor, best, write);
}

__global__ void __launch_bounds__(kScoreThreads) DecodeAnchors(const __grid_constant__ Params p) {
  __shared__ float best_scores[kScoreThreads];
  __shared__ int best_classes[kScoreThreads];
  AwaitInputs();
  VisitFloatType(p.head.dtype, [&]<class T>(T) { ScoreBlock<T>(p, best_scores, best_classes); });
}

// Calls `visit(key)` for this thread's share of the frame's slots that were not rejected.
template <class Visitor>
__device__ void ForEachKey(const Params& p, Visitor visit) {
  constexpr int kLoadsInFlight = 5;  // The 8,400 anchors of a 640x640 input are one round.
  const auto* ranks = reinterpret_cast<const uint4*>(p.ranks + int64_t{blockIdx.x} * p.slots);
  const int quads = p.slots / 4;
  for (int first = static_cast<int>(threadIdx.x); first < quads;
       first += kLoadsInFlight * kSelectThreads) {
    uint4 loaded[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int quad = first + i * kSelectThreads;
      loaded[i] = quad < quads ? ranks[quad] : uint4{};
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const uint32_t four[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
      if ((four[0] | four[1] | four[2] | four[3]) == Candidate::kRejected) continue;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if (four[j] == Candidate::kRejected) continue;
        visit(SortKey(four[j], (first + i * kSelectThreads) * 4 + j));
      }
    }
  }
}

// Puts the keys from `lowest` up in shared memory, as far as they fit and in any order, and counts
// them all. Returns whether any anchor was not finite.
__device__ bool GatherKeys(const Params& p, SelectShared& shared, uint64_t lowest) {
  if (threadIdx.x == 0) shared.count = 0;
  __syncthreads();
  bool non_finite = false;
  ForEachKey(p, [&](uint64_t key) {
    non_finite |= key >> 32 == Candidate::kNonFinite;
    if (key < lowest) return;
    const int slot = atomicAdd(&shared.count, 1);
    if (slot < Detect::kMaxCandidates) shared.keys[slot] = key;
  });
  return __syncthreads_or(non_finite) != 0;
}

__device__ void SortKeys(SelectShared& shared, int count) {
  const int padded = 1 << (32 - __clz(max(count, kWarp) - 1));
  for (int i = static_cast<int>(threadIdx.x); i < padded; i += kSelectThreads) {
    if (i >= count) shared.keys[i] = 0;
  }
  SortFalling(shared.keys, padded);
}

// The earlier lanes whose candidates, if kept, suppress this lane's.
__device__ unsigned RivalsOf(bool alive, const Box& box, int group, float iou_threshold) {
  const unsigned earlier = (1U << threadIdx.x % kWarp) - 1;
  unsigned pending = __match_any_sync(kAllLanes, alive ? group : -1) & (alive ? earlier : 0);
  unsigned rivals = 0;
  for (; __any_sync(kAllLanes, pending != 0); pending &= pending - 1) {
    const int lane = __ffs(static_cast<int>(pending)) - 1;
    const auto of_lane = [&](float value) { return __shfl_sync(kAllLanes, value, max(lane, 0)); };
    const Box other = {of_lane(box.x1), of_lane(box.y1), of_lane(box.x2), of_lane(box.y2)};
    if (Overlaps(other, box, iou_threshold)) rivals |= pending & -pending;
  }
  return rivals;
}

// The lanes that greedy suppression keeps. Each round settles at least one more, for a lane depends
// only on earlier ones; two or three usually settle all.
__device__ unsigned Survivors(bool alive, unsigned rivals) {
  unsigned kept = 0;
  while (true) {
    const unsigned next = __ballot_sync(kAllLanes, alive && (rivals & kept) == 0);
    if (next == kept) return kept;
    kept = next;
  }
}

// Each thread takes a sorted candidate. Warp by warp, those that no kept box suppresses are kept.
// Returns their number, and stops as soon as that is above max_detections.
__device__ int Suppress(const Params& p, SelectShared& shared, int count, float iou_threshold) {
  const int thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarp;
  int kept = 0;
  for (int first = 0; first < count; first += kSelectThreads) {
    bool alive = first + thread < count;
    uint64_t key = 0;
    Box box = {};
    int class_index = 0;
    if (alive) {
      key = shared.keys[first + thread];
      const int64_t at = int64_t{blockIdx.x} * p.slots + SlotOf(key);
      box = p.boxes[at];
      class_index = p.classes[at];
    }
    const int group = RivalGroup(p.select, class_index);

    int tested = 0;
    const auto test_against_kept = [&] {
      if (p.select.suppress && alive) {
#pragma unroll 4
        for (int i = tested; i < kept; ++i) {
          const bool overlaps = Overlaps(shared.kept_boxes[i], box, iou_threshold);
          alive &= !(RivalGroup(p.select, shared.kept_classes[i]) == group && overlaps);
        }
      }
      tested = kept;
    };
    test_against_kept();
    const unsigned rivals = RivalsOf(p.select.suppress && alive, box, group, iou_threshold);
    __syncthreads();  // These keys are read before kept ones overwrite them.

    for (int turn = 0; turn < kSelectThreads / kWarp && first + turn * kWarp < count; ++turn) {
      if (warp >= turn) test_against_kept();
      if (warp == turn) {
        const unsigned survivors = Survivors(alive, rivals);
        alive = (survivors >> thread % kWarp & 1) != 0;
        const int slot = kept + __popc(survivors & ((1U << thread % kWarp) - 1));
        if (alive && slot < p.select.max_detections) {
          shared.keys[slot] = key;
          shared.kept_boxes[slot] = box;
          shared.kept_classes[slot] = class_index;
        }
        if (thread % kWarp == 0) shared.kept_after_warp[turn] = kept + __popc(survivors);
      }
      __syncthreads();
      kept = shared.kept_after_warp[turn];
      if (kept > p.select.max_detections) return kept;
    }
  }
  return kept;
}

__device__ int* ChosenRow(const Params& p, int max_detections) {
  return p.chosen + int64_t{blockIdx.x} * (SelectBoxes::kFirstSlot + max_detections);
}

// With no index into it, a summary stays in registers.
__device__ int SummaryValue(const Summary& summary, int column) {
  int value = 0;
#pragma unroll
  for (int i = 0; i < SelectBoxes::kFirstSlot; ++i) value = column == i ? summary[i] : value;
  return value;
}

// This block's frame of GatherBoxes' result. `kept_at(i)` gives its i-th detection.
template <class KeptAt>
__device__ void WriteDetections(const Params& p, const Summary& summary, KeptAt kept_at) {
  const int frame = static_cast<int>(blockIdx.x);
  const int columns = p.op.columns();
  for (int i = static_cast<int>(threadIdx.x); i < (1 + p.op.max_detections) * columns;
       i += kSelectThreads) {
    const int row = i / columns;
    const int column = i - row * columns;
    float value = 0;
    if (row == 0) {
      value = static_cast<float>(SummaryValue(summary, column));
    } else if (row <= summary[Detect::kCount]) {
      const Keyed kept = kept_at(row - 1);
      const auto read = [&](int channel) {
        return VisitFloatType(p.head.dtype, [&]<class T>(T) {
          return AnchorReader<T>(p, frame, kept.Anchor(p.op))(channel);
        });
      };
      value = DetectionValue(p.op, p.table[frame], read, kept, column);
    }
    p.result[frame * p.result_frame_stride + row * p.result_row_stride +
             column * p.result_column_stride] = value;
  }
}

__global__ void __launch_bounds__(kSelectThreads, 1) SelectFrame(const __grid_constant__ Params p) {
  extern __shared__ SelectShared select_shared[];
  SelectShared& shared = select_shared[0];
  WaitForEarlierKernels();
  const float iou_threshold = FilterOf(p.table[blockIdx.x]).iou_threshold;

  const bool non_finite = GatherKeys(p, shared, 0);
  const int found = non_finite ? 0 : shared.count;
  int count = found;
  if (found > Detect::kMaxCandidates) {
    const auto for_each_key = [&](auto use) { ForEachKey(p, use); };
    GatherKeys(
        p, shared,
        Threshold<uint64_t>(found, p.select.max_candidates, Detect::kMaxCandidates, for_each_key));
    count = shared.count;
  }
  SortKeys(shared, count);
  const int survivors = Suppress(p, shared, min(count, p.select.max_candidates), iou_threshold);
  const int kept = min(survivors, p.select.max_detections);
  const bool truncated = found > p.select.max_candidates || survivors > kept;

  const Summary summary = {kept, truncated, non_finite};
  int* chosen = ChosenRow(p, p.select.max_detections);
  const int thread = static_cast<int>(threadIdx.x);
  if (thread < SelectBoxes::kFirstSlot) chosen[thread] = SummaryValue(summary, thread);
  for (int i = thread; i < p.select.max_detections; i += kSelectThreads) {
    chosen[SelectBoxes::kFirstSlot + i] = i < kept ? SlotOf(shared.keys[i]) : 0;
  }
  if (p.result == nullptr) return;
  WriteDetections(p, summary, [&](int i) {
    return Keyed{shared.keys[i], shared.kept_classes[i], shared.kept_boxes[i]};
  });
}

__global__ void __launch_bounds__(kSelectThreads) GatherFrame(const __grid_constant__ Params p) {
  AwaitInputs();
  const int* chosen = ChosenRow(p, p.op.max_detections);
  const Summary summary = {chosen[Detect::kCount], chosen[Detect::kTruncated],
                           chosen[Detect::kNonFinite]};
  WriteDetections(p, summary, [&](int i) {
    const int slot = chosen[SelectBoxes::kFirstSlot + i];
    const int64_t at = int64_t{blockIdx.x} * p.slots + slot;
    return Keyed{SortKey(p.ranks[at], slot), p.classes[at], p.boxes[at]};
  });
}

}  // namespace

DetectKernel GetDecodeKernel() { return DecodeAnchors; }
DetectKernel GetSelectKernel() { return SelectFrame; }
DetectKernel GetGatherKernel() { return GatherFrame; }

}  // namespace convlane::cuda
