#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "server/engine/arena.h"
#include "server/engine/backends.h"
#include "server/engine/plan_cache.h"
#include "tests/engine/fake_backend.h"
#include "tests/graph/support/check.h"
#include "tests/graph/support/net.h"

namespace convlane::test {
namespace {

using engine::Plan;
using engine::PlanCache;
using engine::PlanLease;
using engine::TaskOrder;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Operand Floats(int buffer, int64_t count = 64, int64_t offset = 0) {
  return {buffer, {.shape = {count}, .strides = {1}, .offset = offset}};
}

TEST(TaskOrder, HasOnlyTheEdgesThatItNeeds) {
  const std::vector<Task> tasks = {
      {.writes = {Floats(0)}},
      {.reads = {Floats(0)}, .writes = {Floats(1, 32)}},
      {.reads = {Floats(0)}, .writes = {Floats(1, 32, 32)}},
      {.reads = {Floats(0), Floats(1)}, .writes = {Floats(2)}},
      {.reads = {Floats(1, 8, 40)}, .writes = {Floats(3)}},
      {.writes = {Floats(1)}},  // A workspace that is used again.
  };
  const TaskOrder order = TaskOrder::Make(tasks, 4).value();
  EXPECT_THAT(order.after(0), IsEmpty());
  EXPECT_THAT(order.after(2), ElementsAre(0));
  EXPECT_THAT(order.after(3), ElementsAre(1, 2));
  EXPECT_THAT(order.after(4), ElementsAre(2));
  EXPECT_THAT(order.after(5), ElementsAre(3, 4));
  EXPECT_TRUE(order.Precedes(0, 5));
  EXPECT_FALSE(order.Precedes(1, 4));
}

TEST(Arena, AChainTakesTurnsInTwoBuffers) {
  const std::vector<Buffer> buffers(101, {.bytes = 256});
  std::vector<Task> tasks = {{.writes = {Floats(0)}}};
  for (int i = 1; i < 100; ++i) tasks.push_back({.reads = {Floats(i - 1)}, .writes = {Floats(i)}});
  const engine::Arena arena = LayOutArena(buffers, tasks, TaskOrder::Make(tasks, 101).value());
  EXPECT_EQ(arena.bytes, 512);
  EXPECT_FALSE(arena.offsets[100]);
}

TEST(Arena, BuffersShareMemoryOnlyIfAllTheirTasksAreOrdered) {
  int shared = 0;
  for (int seed = 0; seed < 100; ++seed) {
    Random random(seed);
    std::vector<Buffer> buffers;
    std::vector<Task> tasks;
    std::vector<std::vector<int>> users;
    std::vector<uint64_t> ancestors;
    for (int task = 0; task < 40; ++task) {
      tasks.push_back({.writes = {Floats(task, 1)}});
      buffers.push_back({.bytes = random.Int(4, 3000)});
      users.push_back({task});
      ancestors.push_back(0);
      for (int64_t reads = task == 0 ? 0 : random.Int(1, 2); reads > 0; --reads) {
        const int source = static_cast<int>(random.Int(std::max(0, task - 4), task - 1));
        tasks[task].reads.push_back(Floats(source, 1));
        users[source].push_back(task);
        ancestors[task] |= ancestors[source] | uint64_t{1} << source;
      }
    }
    const auto offsets = LayOutArena(buffers, tasks, TaskOrder::Make(tasks, 40).value()).offsets;
    for (int b = 0; b < 40; ++b) {
      ASSERT_EQ(*offsets[b] % kBufferAlignment, 0);
      for (int a = 0; a < b; ++a) {
        if (*offsets[a] + buffers[a].bytes <= *offsets[b]) continue;
        if (*offsets[b] + buffers[b].bytes <= *offsets[a]) continue;
        ++shared;
        for (const int user : users[a]) ASSERT_TRUE(ancestors[b] >> user & 1) << "seed " << seed;
      }
    }
  }
  EXPECT_GT(shared, 1000);
}

TEST(Plan, GivesTheSameResultsInEveryOrderThatItAllows) {
  const FakeBackend backend;
  for (int seed = 0; seed < 100; ++seed) {
    const graph::Graph graph = RandomGraph(seed);
    const Reference reference(graph);
    const Program program = graph::Compile(graph, kGpuRules, {.rewrites = seed % 2 == 0}).value();
    for (int run = 0; run < 3; ++run) ASSERT_EQ(reference.Mismatch(program, backend), "") << seed;
  }
}

// max(conv(x), floor) on `size` values, where the convolution multiplies by `weight`.
Program Scaling(float weight, float floor = -100, int64_t size = 4) {
  Net net;
  const Conv conv{.windows = {Window::Make({.in = size}).value()}};
  net.graph.SetNodeName("scale\n");
  const Value x = net.Input({1, 1, size});
  const Value y = net.Apply(conv, {x, net.Filled({1, 1, 1}, weight), net.Filled({1}, 0)});
  net.Output(net.Call(Function::kMax, {y, net.Number(floor)}));
  return graph::Compile(net.graph, {}).value();
}

float ResultForOnes(Plan& plan) {
  const Dims& shape = plan.inputs()[0].view.shape;
  const Tensor ones = Tensor::Floats(shape, std::vector<float>(Product(shape), 1));
  return plan.Run({&ones, 1}).value()[0].ToFloats().back();
}

TEST(Plan, RefusesShortAndOverlappingBuffers) {
  const auto plan = Plan::Build(Scaling(2), CpuBackend()).value();
  std::vector<std::byte> bytes(32);
  const auto run = [&](size_t in_size, size_t out_start, size_t out_size) {
    const std::span<const std::byte> input(bytes.data(), in_size);
    const std::span<std::byte> output(bytes.data() + out_start, out_size);
    return std::string(plan->Run({&input, 1}, {&output, 1}).message());
  };
  EXPECT_EQ(run(16, 16, 16), "");
  EXPECT_THAT(run(15, 16, 16), HasSubstr("input 'in0' has 15 bytes"));
  EXPECT_THAT(run(16, 16, 15), HasSubstr("output 'out0' has 15 bytes"));
  EXPECT_THAT(run(16, 15, 16), HasSubstr("overlaps that of 'in0'"));
  EXPECT_THAT(plan->Run({}).status().message(), HasSubstr("0 inputs"));
  const Tensor integers = Tensor::Ints({1}, std::vector<int64_t>{1});
  EXPECT_THAT(plan->Run({&integers, 1}).status().message(), HasSubstr("must be FP32 [1, 1, 4]"));
}

TEST(Plan, RebindingPacksOnlyWhatChanged) {
  FakeBackend backend;
  const auto plan = Plan::Build(Scaling(2), backend).value();
  const int packs = backend.packs;
  EXPECT_EQ(ResultForOnes(*plan), 2);
  ASSERT_TRUE(plan->Rebind(Scaling(2, 5)).ok());
  EXPECT_EQ(ResultForOnes(*plan), 5);
  EXPECT_EQ(backend.packs, packs);
  ASSERT_TRUE(plan->Rebind(Scaling(7, 5)).ok());
  EXPECT_EQ(ResultForOnes(*plan), 7);
  EXPECT_GT(backend.packs, packs);
}

TEST(Plan, SharesEqualWeightsForAsLongAsTheyAreUsed) {
  FakeBackend backend;
  engine::WeightStore store;
  auto first = Plan::Build(Scaling(2), backend, {.weights = &store}).value();
  const int packs = backend.packs;
  const int64_t bytes = store.device_bytes();
  auto second = Plan::Build(Scaling(2), backend, {.weights = &store}).value();
  EXPECT_EQ(backend.packs, packs);
  EXPECT_EQ(store.device_bytes(), bytes);
  EXPECT_FALSE(second->Rebind(Scaling(3)).ok());
  EXPECT_EQ(ResultForOnes(*Plan::Build(Scaling(3), backend, {.weights = &store}).value()), 3);
  first = nullptr;
  EXPECT_EQ(ResultForOnes(*second), 2);
  second = nullptr;
  EXPECT_EQ(store.device_bytes(), 0);
  EXPECT_EQ(backend.used_bytes(), 0);
}

TEST(Plan, TuningKeepsTheFastestKernelThatRunsAndRemembersIt) {
  FakeBackend backend;
  backend.kernels = {{"slow", 9}, {"broken", -1}, {"fast", 4}, {"about as fast", 3.99}};
  EXPECT_EQ(Plan::Build(Scaling(2), backend).value()->Summary()[0].kernel, "slow");
  engine::Tuner tuner;
  const auto plan = Plan::Build(Scaling(2), backend, {.tuner = &tuner}).value();
  EXPECT_EQ(plan->Summary()[0].kernel, "fast");
  EXPECT_EQ(ResultForOnes(*plan), 2);
  EXPECT_NEAR(plan->TimeTasksMicros().value()[0], 4, 1e-6);
  EXPECT_NEAR(plan->TimeMicros(3).value(), 4 * plan->Summary().size(), 1e-6);

  const double clock = backend.clock_micros();
  EXPECT_TRUE(Plan::Build(Scaling(3), backend, {.tuner = &tuner}).ok());
  EXPECT_EQ(backend.clock_micros(), clock);
  backend.kernels = {{"broken", -1}, {"also broken", -1}};
  EXPECT_FALSE(Plan::Build(Scaling(3), backend, {.tuner = &tuner}).ok());
}

TEST(Plan, RunsALongTaskOnlyOnceToTuneIt) {
  FakeBackend backend;
  backend.kernels = {{"first", 1e6}, {"second", 9e5}};
  engine::Tuner tuner;
  const auto plan = Plan::Build(Scaling(2), backend, {.tuner = &tuner}).value();
  EXPECT_EQ(plan->Summary()[0].kernel, "first");
  EXPECT_EQ(backend.clock_micros(), 1e6 * plan->Summary().size());
}

TEST(Plan, DescribesItsTasks) {
  const auto plan = Plan::Build(Scaling(2), CpuBackend()).value();
  EXPECT_THAT(plan->Describe(), HasSubstr("conv 1: FP32 [1, 1, 4] -> FP32 [1, 1, 4]"));
  EXPECT_THAT(plan->Describe(), HasSubstr("after 0  (scale\\n)"));
  const engine::TaskSummary last = plan->Summary().back();
  EXPECT_EQ(last.provider, "cpu");
  EXPECT_EQ(last.bytes, 16 + 4 + 16);
  EXPECT_DOUBLE_EQ(last.FloorMicros({.operations_per_second = 1e9, .bytes_per_second = 1e6}), 36);
}

TEST(PlanCache, LeasesAPlanToOneHolderAtATime) {
  PlanCache cache(int64_t{1} << 30);
  PlanLease first = cache.Acquire(Scaling(2), CpuBackend()).value();
  PlanLease second = cache.Acquire(Scaling(3), CpuBackend()).value();
  const Plan* returned = first.get();
  EXPECT_NE(second.get(), returned);
  first = nullptr;
  first = cache.Acquire(Scaling(4), CpuBackend()).value();
  EXPECT_EQ(first.get(), returned);
  EXPECT_EQ(ResultForOnes(*first), 4);
  EXPECT_EQ(ResultForOnes(*second), 3);
  EXPECT_EQ(cache.stats().hits, 1);
  EXPECT_EQ(cache.stats().plans, 2);
  cache = PlanCache(0);  // The leases outlive it.
}

TEST(PlanCache, DropsThePlanUsedLongestAgoAndForgetsOnRequest) {
  constexpr int64_t kMebibyte = 1 << 20;
  PlanCache cache(7 * kMebibyte);
  std::string built;
  const auto use = [&](const std::string& key) {
    const auto build = [&] {
      built += key;
      return Plan::Build(Scaling(1, 0, kMebibyte / 4), CpuBackend());
    };
    EXPECT_TRUE(cache.Acquire(key, build).ok());
    EXPECT_LE(cache.stats().bytes, 7 * kMebibyte);
  };
  for (const char* key : {"a", "b", "a", "c", "a", "b"}) use(key);
  EXPECT_EQ(built, "abcb");
  cache.Forget("a");
  EXPECT_EQ(cache.stats().plans, 1);
  cache.Forget("");
  EXPECT_EQ(cache.stats().bytes, 0);
}

TEST(PlanCache, GivesUpIdlePlansWhenTheDeviceIsFull) {
  FakeBackend backend;
  PlanCache cache(int64_t{1} << 30);
  EXPECT_TRUE(cache.Acquire(Scaling(1, 0, 10000), backend).ok());
  backend.set_capacity_bytes(backend.used_bytes());
  const PlanLease held = cache.Acquire(Scaling(2, 0, 9000), backend).value();
  EXPECT_TRUE(absl::IsResourceExhausted(cache.Acquire(Scaling(1, 0, 8000), backend).status()));
  EXPECT_EQ(ResultForOnes(*held), 2);
}

TEST(PlanCache, MakesRoomAmongTheOtherKindButKeepsResidentPlans) {
  FakeBackend backend;
  PlanCache cache(int64_t{1} << 30);
  const Program program = Scaling(1, 0, 10000);
  const auto build = [&] { return Plan::Build(program, backend); };
  const Plan* resident = cache.Acquire("resident", build, /*resident=*/true).value().get();
  EXPECT_TRUE(cache.Acquire(program, backend).ok());
  backend.set_capacity_bytes(backend.used_bytes());

  const PlanLease held = cache.Acquire("new", build).value();
  EXPECT_EQ(cache.stats().plans, 1);
  EXPECT_TRUE(engine::IsOutOfMemory(cache.Acquire(program, backend).status()));
  EXPECT_EQ(cache.Acquire("resident", build).value().get(), resident);
  cache.Forget("resident");
  EXPECT_TRUE(cache.Acquire(program, backend).ok());
}

TEST(PlanCache, ProgramsDoNotPushOutPlansThatHaveKeys) {
  PlanCache cache(int64_t{1} << 20);
  EXPECT_TRUE(cache.Acquire("model", [] { return Plan::Build(Scaling(1), CpuBackend()); }).ok());
  for (int size = 1; size < 20; ++size) {
    EXPECT_TRUE(cache.Acquire(Scaling(1, 0, size), CpuBackend()).ok());
  }
  EXPECT_TRUE(cache.Acquire("model", [] { return absl::InternalError("built again"); }).ok());
}

TEST(PlanCache, ARequestPastALimitCostsNobodyAPlan) {
  PlanCache cache(int64_t{1} << 30);
  EXPECT_TRUE(cache.Acquire(Scaling(1), CpuBackend()).ok());
  EXPECT_FALSE(
      cache.Acquire("huge", [] { return absl::ResourceExhaustedError("--max-work"); }).ok());
  EXPECT_EQ(cache.stats().plans, 1);
}

class EngineOn : public testing::TestWithParam<std::string_view> {};

TEST_P(EngineOn, CallsOfEqualShapesKeepTheirOwnWeights) {
  engine::Backends backends;
  const absl::StatusOr<const Backend*> backend = backends.Get(GetParam());
  if (!backend.ok()) GTEST_SKIP() << backend.status().message();
  PlanCache cache(int64_t{1} << 30);
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (int call = 0; call < 50; ++call) {
          const auto weight = static_cast<float>(100 * thread + call);
          EXPECT_EQ(ResultForOnes(*cache.Acquire(Scaling(weight), **backend).value()), weight);
        }
      });
    }
  }
  EXPECT_LE(cache.stats().plans, 4);
}

INSTANTIATE_TEST_SUITE_P(, EngineOn, testing::ValuesIn(engine::Backends::kNames),
                         [](const auto& info) { return std::string(info.param); });

TEST(Backends, AreFoundByNameAndNeverSubstituted) {
  engine::Backends backends;
  EXPECT_EQ(backends.Get("cpu").value(), backends.Get("cpu").value());
  const absl::StatusOr<const Backend*> cuda = backends.Get("cuda");
  if (cuda.ok()) {
    EXPECT_EQ(backends.Get("auto").value(), *cuda);
  } else {
    EXPECT_TRUE(absl::IsUnavailable(cuda.status()));
    EXPECT_THAT(cuda.status().message(), HasSubstr("the cuda back end is not available: "));
    EXPECT_EQ(backends.Get("auto").value()->name(), "cpu");
  }
  EXPECT_EQ(backends.Get("tpu\n").status().message(),
            "the back end is 'tpu\\n'; it must be one of auto, cuda, cudnn, cpu");
}

}  // namespace
}  // namespace convlane::test
