// Single convolutions at the edges of what kernels take.
#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

CONVLANE_BACKEND_SUITE(ConvTest, ConvPaths());

TEST_P(ConvTest, OnePixelAndOneChannel) {
  for (const DType dtype : kFloats) {
    ExpectMatch(Case().Input(dtype, {1, 1, 1, 1}).Conv({}));
    ExpectMatch(Case().Input(dtype, {1, 64, 1, 1}).Conv({.channels = 64, .taps = {3, 3}}));
    ExpectMatch(Case().Input(dtype, {2, 1, 9, 7}).Conv({.channels = 16, .taps = {3, 3}}));
    ExpectMatch(Case().Input(dtype, {2, 32, 9, 7}).Conv({.channels = 1, .taps = {3, 3}}));
  }
}

TEST_P(ConvTest, WeightsOutsideTheRangeOfHalves) {
  const Values faint = {.low = -1e-7F, .high = 1e-7F};
  for (const int channels : {3, 64}) {
    for (const int64_t taps : {1, 3}) {
      const Layer layer = {.channels = 64,
                           .taps = {taps, taps},
                           .weight_exponent = 30,
                           .weights = faint,
                           .bias = faint};
      for (const DType result : kFloats) {
        Layer each = layer;
        each.result.dtype = result;
        ExpectMatch(
            Case().Input(kFp16, {2, channels, 9, 7}, {}, {.low = -999, .high = 999}).Conv(each));
      }
      Case test;
      Layer added = layer;
      added.residual = Conv::Residual::kBeforeActivation;
      added.residual_from = test.Input(kFp16, {2, 64, 9, 7}, {}, {.low = 0, .high = 1e-3F}).last();
      ExpectMatch(
          test.Input(kFp16, {2, channels, 9, 7}, {}, {.low = -999, .high = 999}).Conv(added));
    }
  }
  ExpectMatch(Case()
                  .Input(kFp16, {1, 32, 9, 7}, {}, {.low = -1e-3F, .high = 1e-3F})
                  .Conv({.channels = 32,
                         .activation = {Activation::Kind::kSilu},
                         .weight_exponent = -5,
                         .weights = {.low = -1e6F, .high = 1e6F}}));
}

TEST_P(ConvTest, WindowsThatCoverTheWholeInput) {
  for (const Dims& taps : {Dims{89}, {1, 89}, {89, 1}, {4, 4}, {3, 5, 6}}) {
    for (const int channels : {1, 2, 16}) {
      for (const Dims& start : {Dims{1, 64}, {3, 7}}) {
        Dims shape = start;
        shape.insert(shape.end(), taps.begin(), taps.end());
        ExpectMatch(
            Case().Input(kFp32, shape).Conv({.channels = channels, .taps = taps, .pads = {0}}));
      }
    }
  }
}

TEST_P(ConvTest, PointwisePixelsAroundTheTileEdge) {
  for (const int width : {1, 63, 64, 65, 127, 129, 257}) {
    ExpectMatch(Case().Input(kFp16, {1, 64, 1, width}).Conv({.channels = 64}));
  }
}

TEST_P(ConvTest, WidthsAroundTheTileEdge) {
  for (const int size : {1, 7, 8, 9, 17, 33}) {
    ExpectMatch(Case().Input(kFp16, {2, 64, 5, size}).Conv({.channels = 40, .taps = {3, 3}}));
    ExpectMatch(Case().Input(kFp16, {1, 24, size, 6}).Conv({.channels = 64, .taps = {3, 3}}));
  }
}

TEST_P(ConvTest, InputChannelsAroundTheTileEdge) {
  for (const int channels : {8, 12, 16, 24, 32, 48, 56, 72, 96, 136, 200, 512}) {
    ExpectMatch(Case().Input(kFp16, {1, channels, 9, 10}).Conv({.channels = 32}));
    ExpectMatch(Case().Input(kFp16, {1, channels, 9, 10}).Conv({.channels = 32, .taps = {3, 3}}));
  }
}

TEST_P(ConvTest, PointwiseOnPixelsThatStartOnEightBytes) {
  ExpectMatch(Case().Input(kFp16, {2, 92, 9, 10}).Conv({.channels = 28}));
  ExpectMatch(Case().Input(kFp32, {2, 38, 9, 10}).Conv({.channels = 40, .strides = {2}}));
  ExpectMatch(Case()
                  .Input(kFp16, {1, 21, 9, 10}, {.channels_before = 4, .channels_after = 3})
                  .Conv({.channels = 64}));
}

TEST_P(ConvTest, OutputChannelsAroundTheTileEdge) {
  for (const int channels : {4, 8, 24, 56, 72, 80, 85, 128, 136, 255, 264, 512}) {
    ExpectMatch(Case().Input(kFp16, {1, 64, 9, 10}).Conv({.channels = channels}));
    ExpectMatch(Case().Input(kFp16, {1, 32, 9, 10}).Conv({.channels = channels, .taps = {3, 3}}));
  }
}

TEST_P(ConvTest, StridesOnOddAndEvenSizes) {
  for (const DType dtype : kFloats) {
    for (const Dims& taps : {Dims{1, 1}, Dims{2, 2}, Dims{3, 3}}) {
      const Layer layer = {.channels = 48, .taps = taps, .strides = {2}};
      ExpectMatch(Case().Input(dtype, {2, 32, 20, 18}).Conv(layer));
      ExpectMatch(Case().Input(dtype, {1, 64, 15, 21}).Conv(layer));
    }
    ExpectMatch(Case()
                    .Input(dtype, {1, 16, 23, 40})
                    .Conv({.channels = 16, .taps = {2, 3}, .strides = {3, 9}}));
  }
}

TEST_P(ConvTest, RectangularAndDilatedKernels) {
  for (const DType dtype : kFloats) {
    for (const Layer& layer :
         {Layer{.channels = 32, .taps = {1, 7}}, Layer{.channels = 32, .taps = {7, 1}},
          Layer{.channels = 16, .taps = {5, 5}}, Layer{.channels = 8, .taps = {13, 11}},
          Layer{.channels = 32, .taps = {3, 3}, .dilations = {2}},
          Layer{.channels = 32, .taps = {3, 3}, .dilations = {12, 18}}}) {
      ExpectMatch(Case().Input(dtype, {1, 32, 14, 19}).Conv(layer));
    }
  }
}

TEST_P(ConvTest, UnevenPadsAndPadsBeyondTheKernel) {
  for (const DType dtype : kFloats) {
    for (const Dims& pads : {Dims{0}, Dims{0, 0, 1, 1}, Dims{2, 0, 0, 1}, Dims{5, 4, 3, 6}}) {
      ExpectMatch(Case()
                      .Input(dtype, {2, 16, 10, 11})
                      .Conv({.channels = 24, .taps = {3, 3}, .pads = pads}));
    }
    ExpectMatch(Case().Input(dtype, {1, 16, 6, 5}).Conv({.channels = 16, .pads = {1, 2, 0, 1}}));
    ExpectMatch(Case()
                    .Input(dtype, {1, 32, 16, 16})
                    .Conv({.channels = 32, .taps = {3, 3}, .strides = {2}, .pads = {0, 0, 1, 1}}));
  }
}

TEST_P(ConvTest, Groups) {
  for (const DType dtype : kFloats) {
    for (const int groups : {2, 3, 12, 24}) {
      ExpectMatch(Case()
                      .Input(dtype, {2, 96, 7, 9})
                      .Conv({.channels = 48, .taps = {3, 3}, .groups = groups}));
    }
    ExpectMatch(Case().Input(dtype, {1, 128, 7, 9}).Conv({.channels = 256, .groups = 2}));
    ExpectMatch(Case().Input(dtype, {1, 15, 7, 9}).Conv({.channels = 35, .groups = 5}));
  }
}

TEST_P(ConvTest, OneThreeAndFourAxes) {
  for (const DType dtype : kFloats) {
    ExpectMatch(Case().Input(dtype, {2, 32, 301}).Conv({.channels = 24, .taps = {5}}));
    ExpectMatch(
        Case().Input(dtype, {1, 3, 500}).Conv({.channels = 5, .taps = {101}, .strides = {7}}));
    ExpectMatch(Case().Input(dtype, {2, 16, 5, 6, 7}).Conv({.channels = 24, .taps = {3, 3, 3}}));
    ExpectMatch(Case()
                    .Input(dtype, {1, 8, 4, 5, 4, 6})
                    .Conv({.channels = 8, .taps = {3, 2, 3, 3}, .strides = {1, 2, 1, 2}}));
  }
}

TEST_P(ConvTest, FullyConnected) {
  for (const DType dtype : kFloats) {
    ExpectMatch(Case().Input(dtype, {1, 1024, 1, 1}).Conv({.channels = 1000, .result = {kFp32}}));
    ExpectMatch(Case().Input(dtype, {5, 240, 1, 1}).Conv({.channels = 10, .activation = kSilu}));
  }
}

TEST_P(ConvTest, LongSumsOverFewPixels) {
  for (const DType dtype : kFloats) {
    ExpectMatch(Case()
                    .Input(dtype, {1, 512, 7, 7})
                    .Conv({.channels = 128, .taps = {3, 3}, .activation = kRelu}));
    ExpectMatch(Case()
                    .Input(dtype, {1, 2048, 7, 7})
                    .Conv({.channels = 256, .activation = kRelu, .residual = kAddBefore}));
  }
}

TEST_P(ConvTest, MoreRowsOrFramesThanAGridAxisHolds) {
  ExpectMatch(Case().Input(kFp16, {1, 8, 70'001, 1}).Conv({.channels = 8, .taps = {3, 1}}));
  ExpectMatch(Case().Input(kFp32, {70'001, 2, 1, 2}).Conv({.channels = 3, .taps = {1, 3}}));
}

CONVLANE_BACKEND_SUITE(EpilogueTest, ConvPaths());

TEST_P(EpilogueTest, EveryActivationInFp16) {
  for (const Activation& activation : kActivations) {
    ExpectMatch(
        Case().Input(kFp16, {1, 32, 9, 9}).Conv({.channels = 40, .activation = activation}));
  }
}

TEST_P(EpilogueTest, EveryActivationInFp32) {
  for (const Activation& activation : kActivations) {
    ExpectMatch(Case()
                    .Input(kFp32, {1, 8, 9, 9})
                    .Conv({.channels = 12, .taps = {3, 3}, .activation = activation}));
  }
}

TEST_P(EpilogueTest, ActivationsFarFromZero) {
  for (const DType dtype : kFloats) {
    for (const Activation& activation : {kSilu, kGelu, kActivations[4], kActivations[10]}) {
      ExpectMatch(Case()
                      .Input(dtype, {1, 32, 9, 9}, {}, {.low = -200, .high = 200})
                      .Conv({.channels = 40, .activation = activation}));
    }
  }
}

TEST_P(EpilogueTest, Residuals) {
  for (const DType dtype : kFloats) {
    for (const Dims& taps : {Dims{1, 1}, Dims{3, 3}}) {
      const Case input = Case().Input(dtype, {2, 64, 11, 13});
      ExpectMatch(Case(input).Conv(
          {.channels = 72, .taps = taps, .activation = kRelu, .residual = kAddBefore}));
      ExpectMatch(Case(input).Conv({.channels = 64,
                                    .taps = taps,
                                    .activation = kSilu,
                                    .residual = kAddAfter,
                                    .residual_from = input.last()}));
    }
  }
}

TEST_P(EpilogueTest, BroadcastResidualOfAnotherType) {
  Case test;
  Operand residual = test.Input(kFp32, {1, 32, 6, 7}).last();
  residual.view = residual.view.BroadcastTo({3, 32, 6, 7});
  ExpectMatch(test.Input(kFp16, {3, 16, 6, 7})
                  .Conv({.channels = 32, .residual = kAddAfter, .residual_from = residual}));
}

TEST_P(EpilogueTest, ResultOfAnotherType) {
  for (const Dims& taps : {Dims{1, 1}, Dims{3, 3}}) {
    for (const int channels : {1, 4, 80, 85}) {
      ExpectMatch(Case()
                      .Input(kFp16, {2, 64, 10, 10})
                      .Conv({.channels = channels, .taps = taps, .result = {kFp32}}));
    }
    ExpectMatch(Case()
                    .Input(kFp32, {1, 16, 10, 10})
                    .Conv({.channels = 16, .taps = taps, .result = {kFp16}}));
  }
}

// oneDNN's own ReLU, clip and hard sigmoid would fail this.
TEST_P(EpilogueTest, NanPassesEveryActivation) {
  for (const Activation& activation : kActivations) {
    for (const int groups : {1, 24}) {
      ExpectMatch(Case()
                      .Input(kFp32, {1, 24, 9, 9}, {}, {.nan_share = 0.01F})
                      .Conv({.channels = 24, .groups = groups, .activation = activation}));
    }
  }
}

CONVLANE_BACKEND_SUITE(ConvViewTest, ConvPaths());

TEST_P(ConvViewTest, ChannelSlices) {
  for (const DType dtype : kFloats) {
    for (const Layout& slice :
         {Layout{.channels_before = 32, .channels_after = 64}, Layout{.channels_before = 8},
          Layout{.channels_before = 3, .channels_after = 2}}) {
      for (const Dims& taps : {Dims{1, 1}, Dims{3, 3}}) {
        ExpectMatch(Case()
                        .Input(dtype, {2, 40, 9, 11}, slice)
                        .Conv({.channels = 24,
                               .taps = taps,
                               .residual = kAddAfter,
                               .residual_layout = slice,
                               .result = {.layout = slice}}));
      }
    }
  }
}

TEST_P(ConvViewTest, PaddedPixels) {
  constexpr Layout kPadded = {.channel_multiple = 8};
  for (const DType dtype : kFloats) {
    for (const int channels : {3, 12, 29, 58}) {
      ExpectMatch(Case()
                      .Input(dtype, {2, channels, 9, 11}, kPadded)
                      .Conv({.channels = channels + 1,
                             .taps = channels < 20 ? Dims{3, 3} : Dims{1, 1},
                             .residual = kAddBefore,
                             .residual_layout = kPadded,
                             .result = {.layout = kPadded}}));
    }
  }
}

TEST_P(ConvViewTest, ChannelsFirst) {
  for (const DType dtype : kFloats) {
    ExpectMatch(Case()
                    .Input(dtype, {2, 16, 9, 11}, kDense)
                    .Conv({.channels = 24, .taps = {3, 3}, .result = {.layout = kDense}}));
    ExpectMatch(
        Case().Input(dtype, {2, 64, 9, 11}).Conv({.channels = 85, .result = {kFp32, kDense}}));
  }
}

TEST_P(ConvViewTest, CroppedAndFlippedInput) {
  for (const DType dtype : kFloats) {
    for (const int step : {1, -1}) {
      Case test;
      Operand x = test.Input(dtype, {2, 32, 14, 15}).last();
      x.view = x.view.Sliced(2, 2, 9).Sliced(3, 7, 7, step);
      ExpectMatch(test.From(x).Conv({.channels = 32, .taps = {3, 3}}));
    }
  }
}

// As a transposed convolution writes its phases.
TEST_P(ConvViewTest, InterleavedOutputs) {
  for (const DType dtype : kFloats) {
    Case test;
    const Operand x = test.Input(dtype, {2, 32, 7, 9}).last();
    const Operand whole = test.Blank(dtype, {2, 16, 14, 18}).last();
    for (const int phase : {0, 1, 3}) {
      const Operand into = {whole.buffer,
                            whole.view.Sliced(2, phase / 2, 7, 2).Sliced(3, phase % 2, 9, 2)};
      test.From(x).Conv({.channels = 16, .result = {.into = into}});
    }
    ExpectMatch(test);
  }
}

// As a detector's head writes one level of [N, anchors, channels].
TEST_P(ConvViewTest, OutputWithGapsBetweenFrames) {
  Case test;
  const Operand x = test.Input(kFp16, {3, 64, 5, 6}).last();
  Operand into = ChannelSlice(test.Blank(kFp32, {3, 85, 9, 6}).last(), 5, 80);
  into.view = into.view.Sliced(2, 3, 5);
  ExpectMatch(test.From(x).Conv({.channels = 80, .result = {.into = into}}));
}

CONVLANE_BACKEND_SUITE(StemTest, ConvPaths());

const Layer kStems[] = {
    {.channels = 16, .taps = {3, 3}, .strides = {2}, .activation = kHardSwish},
    {.channels = 32, .taps = {6, 6}, .strides = {2}, .activation = kSilu},
    {.channels = 64, .taps = {7, 7}, .strides = {2}, .activation = kRelu},
    {.channels = 96, .taps = {4, 4}, .strides = {4}, .pads = {0}},
    {.channels = 24, .taps = {3, 3}},
};

TEST_P(StemTest, ChannelsFirstFp32FrameThroughACopyToFp16) {
  for (const Layer& stem : kStems) {
    ExpectMatch(Case()
                    .Input(kFp32, {2, 3, 64, 96}, kDense)
                    .Then(Copy{}, {}, {kFp16, {.channel_multiple = 8}})
                    .Conv(stem));
    ExpectMatch(Case().Input(kFp32, {1, 3, 37, 51}, kDense).Then(Copy{}, {}, {kFp16}).Conv(stem));
  }
}

TEST_P(StemTest, FramesAsTheyCome) {
  for (const Layer& stem : kStems) {
    ExpectMatch(Case().Input(kFp16, {1, 3, 46, 70}).Conv(stem));
    ExpectMatch(Case().Input(kFp16, {2, 3, 32, 40}, {.channel_multiple = 4}).Conv(stem));
    ExpectMatch(Case().Input(kFp32, {1, 3, 46, 70}, kDense).Conv(stem));
  }
}

TEST_P(StemTest, LargeFrames) {
  ExpectMatch(Case()
                  .Input(kFp32, {2, 3, 320, 320}, kDense)
                  .Then(Copy{}, {}, {kFp16, {.channel_multiple = 8}})
                  .Conv(kStems[1]));
}

CONVLANE_BACKEND_SUITE(DepthwiseTest, ConvPaths());

TEST_P(DepthwiseTest, KernelsAndStrides) {
  for (const DType dtype : kFloats) {
    for (const int taps : {3, 5, 7}) {
      for (const int stride : {1, 2}) {
        ExpectMatch(Case()
                        .Input(dtype, {2, 72, 13, 18})
                        .Conv({.channels = 72,
                               .taps = {taps, taps},
                               .strides = {stride},
                               .groups = 72,
                               .activation = stride == 1 ? kRelu : Activation{}}));
      }
    }
  }
}

TEST_P(DepthwiseTest, EveryActivationInFp32) {
  for (const Activation& activation : kActivations) {
    ExpectMatch(
        Case()
            .Input(kFp32, {1, 12, 9, 9})
            .Conv({.channels = 12, .taps = {3, 3}, .groups = 12, .activation = activation}));
  }
}

TEST_P(DepthwiseTest, OddChannelsAndMultipliers) {
  for (const DType dtype : kFloats) {
    for (const auto& [channels, multiplier] : {std::pair(3, 1), {58, 1}, {5, 3}, {16, 2}}) {
      ExpectMatch(Case()
                      .Input(dtype, {1, channels, 11, 12})
                      .Conv({.channels = int64_t{channels} * multiplier,
                             .taps = {3, 3},
                             .groups = channels}));
    }
  }
}

TEST_P(DepthwiseTest, SlicesResidualsAndLargeKernels) {
  constexpr Layout kSlice = {.channels_before = 16, .channels_after = 8};
  for (const DType dtype : kFloats) {
    ExpectMatch(Case()
                    .Input(dtype, {2, 32, 12, 9}, kSlice)
                    .Conv({.channels = 32,
                           .taps = {3, 3},
                           .dilations = {2},
                           .groups = 32,
                           .activation = kSilu,
                           .residual = kAddAfter,
                           .result = {.layout = kSlice}}));
    ExpectMatch(Case()
                    .Input(dtype, {1, 16, 20, 20})
                    .Conv({.channels = 16, .taps = {31, 31}, .groups = 16}));
  }
}

// Enough tiles that each block of a persistent kernel on 132 multiprocessors takes several.
CONVLANE_BACKEND_SUITE(LargeConvTest, ConvPaths());

TEST_P(LargeConvTest, Pointwise) {
  ExpectMatch(Case().Input(kFp16, {9, 32, 79, 81}).Conv({.channels = 32, .activation = kSilu}));
}

TEST_P(LargeConvTest, WidePointwiseWithResidual) {
  ExpectMatch(Case()
                  .Input(kFp16, {11, 128, 28, 28})
                  .Conv({.channels = 512, .activation = kRelu, .residual = kAddBefore}));
}

TEST_P(LargeConvTest, ThreeByThree) {
  ExpectMatch(
      Case()
          .Input(kFp16, {9, 64, 78, 82})
          .Conv({.channels = 64, .taps = {3, 3}, .activation = kSilu, .residual = kAddAfter}));
}

TEST_P(LargeConvTest, WideThreeByThreeOnSmallFrames) {
  ExpectMatch(Case().Input(kFp16, {96, 128, 14, 14}).Conv({.channels = 256, .taps = {3, 3}}));
}

TEST_P(LargeConvTest, Strided) {
  ExpectMatch(Case()
                  .Input(kFp16, {6, 32, 160, 160})
                  .Conv({.channels = 64, .taps = {3, 3}, .strides = {2}}));
}

TEST_P(LargeConvTest, Fp32) {
  ExpectMatch(Case().Input(kFp32, {6, 32, 80, 80}).Conv({.channels = 64, .taps = {3, 3}}));
}

TEST_P(LargeConvTest, Depthwise) {
  ExpectMatch(
      Case().Input(kFp16, {8, 96, 56, 56}).Conv({.channels = 96, .taps = {3, 3}, .groups = 96}));
}

}  // namespace
}  // namespace convlane::test
