#include "server/settings/image_processor.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/ops/vision/frame_row.h"

namespace convlane::models {
namespace {

using settings::Frames;

constexpr std::string_view kCannot = "the server cannot prepare frames that way";

// Pillow's numbers for its filters.
constexpr int kBilinear = 2;
constexpr int kBicubic = 3;

// Each of transformers' processors has defaults of its own, on which the files rely.
constexpr std::string_view kCommonDefaults =
    R"({"do_resize": true, "do_rescale": true, "rescale_factor": 0.00392156862745098,
        "do_normalize": true, "resample": 2, "size": 224, "crop_size": 224})";
constexpr std::string_view kHalf = R"({"image_mean": 0.5, "image_std": 0.5})";
constexpr std::string_view kImageNet =
    R"({"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]})";
constexpr std::string_view kOpenAi = R"({"image_mean": [0.48145466, 0.4578275, 0.40821073],
                                         "image_std": [0.26862954, 0.26130258, 0.27577711]})";

struct Processor {
  enum class Size : uint8_t { kSquare, kShorterSide };  // What a lone number means.

  std::string_view names;        // Less "ImageProcessor".
  std::string_view model_types;  // That use it where the file names none.
  Size size;
  std::string_view levels;
  std::string_view defaults;
};

using enum Processor::Size;

// The first also serves a file that names no processor, for a type of model that is not here.
// clang-format off
constexpr Processor kProcessors[] = {
    {"ViT", "vit", kSquare, kHalf, "{}"},
    {"Beit", "beit data2vec-vision", kSquare, kHalf, R"({"resample": 3})"},
    {"Bit CLIP ChineseCLIP", "bit dinov2 focalnet clip clip_vision_model chinese_clip", kShorterSide,
     kOpenAi, R"({"resample": 3, "do_center_crop": true})"},
    {"Blip", "blip", kSquare, kOpenAi, R"({"resample": 3, "size": 384})"},
    {"ConvNext", "convnext convnextv2 cvt regnet resnet", kShorterSide, kHalf,
     R"({"resample": 3, "size": 384, "crop_pct": 0.875})"},
    {"DeiT", "deit", kSquare, kHalf, R"({"resample": 3, "size": 256, "do_center_crop": true})"},
    {"Detr ConditionalDetr DeformableDetr", "detr conditional_detr deformable_detr table-transformer",
     kShorterSide, kImageNet, R"({"size": 800, "max_size": 1333})"},
    {"DINOv3ViT", "dinov3_vit", kSquare, kImageNet, "{}"},
    {"DPT", "dpt depth_anything", kSquare, kHalf, R"({"resample": 3, "size": 384})"},
    {"Levit", "levit", kShorterSide, kImageNet, R"({"resample": 3, "do_center_crop": true})"},
    {"MobileNetV1 MobileNetV2", "mobilenet_v1 mobilenet_v2", kShorterSide, kHalf,
     R"({"size": 256, "do_center_crop": true})"},
    {"MobileViT", "mobilevit mobilevitv2", kShorterSide, kHalf,
     R"({"resample": 3, "do_center_crop": true, "crop_size": 256, "do_normalize": false,
         "do_flip_channel_order": true})"},
    {"PoolFormer", "poolformer", kShorterSide, kImageNet,
     R"({"resample": 3, "do_center_crop": true, "crop_pct": 0.9})"},
    {"Pvt", "pvt pvt_v2", kSquare, kImageNet, R"({"resample": 3})"},
    {"RTDetr", "rt_detr rt_detr_v2 d_fine", kSquare, kImageNet,
     R"({"size": 640, "do_normalize": false})"},
    {"Segformer", "segformer upernet", kSquare, kImageNet, R"({"size": 512})"},
    {"Siglip", "siglip siglip_vision_model", kShorterSide, kHalf,
     R"({"resample": 3, "size": [224, 224]})"},
    {"VitPose", "vitpose", kSquare, kImageNet, R"({"size": [256, 192]})"},
};
// clang-format on

// They are about training, or about how Python is to hold the result.
constexpr std::string_view kIncidental[] = {"_processor_class",
                                            "_valid_processor_keys",
                                            "data_format",
                                            "device",
                                            "disable_grouping",
                                            "do_affine_transform",
                                            "do_convert_annotations",
                                            "do_convert_rgb",
                                            "do_reduce_labels",
                                            "format",
                                            "input_data_format",
                                            "normalize_factor",
                                            "processor_class",
                                            "reduce_labels",
                                            "return_tensors"};

bool Lists(std::string_view words, std::string_view word) {
  return std::ranges::count(std::vector<std::string_view>(absl::StrSplit(words, ' ')), word) > 0;
}

const Processor& ProcessorOf(JsonFields& fields, std::string_view model_type) {
  const bool is_old = fields.Find("feature_extractor_type") && !fields.Find("image_processor_type");
  const std::string_view key = is_old ? "feature_extractor_type" : "image_processor_type";
  std::string_view name = fields.Text(key);
  for (const std::string_view suffix : {"Fast", "Pil", "ImageProcessor", "FeatureExtractor"}) {
    absl::ConsumeSuffix(&name, suffix);
  }
  for (const Processor& known : kProcessors) {
    if (name.empty() ? Lists(known.model_types, model_type) : Lists(known.names, name))
      return known;
  }
  if (!name.empty()) fields.Refuse(key, "the server does not know that processor's rules");
  return kProcessors[0];
}

// Either of the two pairs is given, or none if the size was refused.
struct Size {
  int width = 0;
  int height = 0;
  int shorter = 0;
  int longer = 0;  // At most, if not 0.
};

int SideOf(double side) {
  return side >= 1 && side <= FrameFormat::kMaxSide ? static_cast<int>(side) : 0;
}

Size ReadSize(JsonFields& fields, std::string_view key, Processor::Size lone_number) {
  Size size;
  const std::optional<Json> field = fields.Find(key);
  if (simdjson::dom::object sides; field && field->get(sides) == simdjson::SUCCESS) {
    const std::map<std::string_view, int*> known = {{"width", &size.width},
                                                    {"height", &size.height},
                                                    {"shortest_edge", &size.shorter},
                                                    {"longest_edge", &size.longer}};
    for (const auto [name, value] : sides) {
      if (value.is_null()) continue;
      if (!known.contains(name) || !value.is_number()) {
        size = {};
        break;
      }
      *known.at(name) = SideOf(value.get_double().value_unsafe());
    }
  } else if (const std::vector<double> list = fields.Numbers(key);
             list.size() == 1 && lone_number == kShorterSide) {
    size = {.shorter = SideOf(list[0]), .longer = SideOf(fields.Number("max_size").value_or(0))};
  } else if (list.size() == 1 || list.size() == 2) {
    size = {.width = SideOf(list.back()), .height = SideOf(list.front())};
  }
  if ((size.width > 0 && size.height > 0) != (size.shorter > 0)) return size;
  fields.Refuse(key, kCannot);
  return {};
}

// Some processors enlarge `size` before they crop. Gives the crop, which is empty if there is none.
Size ReadCrop(JsonFields& fields, const Processor& processor, Size& size) {
  constexpr int kConvNextStretchesFrom = 384;
  const auto enlarged = [&](double fraction) {
    return Size{.shorter = SideOf(size.shorter / fraction)};
  };
  const bool crops = fields.Find("crop_size") && fields.Flag("do_center_crop");
  const Size crop = crops ? ReadSize(fields, "crop_size", kSquare) : Size{};
  if (crop.shorter > 0) fields.Refuse("crop_size", kCannot);
  if (processor.names == "ConvNext") {
    const double fraction = fields.Number("crop_pct").value_or(1);
    const Size square = {.width = size.shorter, .height = size.shorter};
    const bool stretches = size.shorter >= kConvNextStretchesFrom;
    size = stretches ? square : enlarged(fraction);
    return stretches ? Size{} : square;
  }
  if (processor.names == "PoolFormer") size = enlarged(fields.Number("crop_pct").value_or(1));
  if (processor.names == "Levit" && size.shorter > 0) size = enlarged(0.875);
  return crop;
}

void SetSize(Frames& frames, Frames::Fit fit, int width, int height) {
  frames.set_fit(fit);
  frames.set_width(width);
  frames.set_height(height);
}

// Whether `frames` can say it.
bool SetCrop(Frames& frames, const Size& size, const Size& crop) {
  const int width = size.shorter > 0 ? size.shorter : size.width;
  const int height = size.shorter > 0 ? size.shorter : size.height;
  if (crop.width > width || size.longer > 0) return false;
  // Just low enough that dividing by it, and rounding down, gives the size back.
  const double fraction =
      crop.width == width ? 1 : std::nextafter(static_cast<double>(crop.width) / width, 0.0);
  if (std::floor(crop.height / fraction) != height) return false;
  SetSize(frames, size.shorter > 0 ? Frames::CENTRE_CROP : Frames::STRETCH_AND_CROP, crop.width,
          crop.height);
  frames.set_crop_fraction(fraction);
  frames.set_crop_rounds_down(true);
  return true;
}

void ReadFit(JsonFields& fields, const Processor& processor, Frames& frames) {
  if (!fields.Flag("do_resize")) fields.Refuse("do_resize", kCannot);
  // Without these it pads only to the largest picture of a batch.
  const bool pads = fields.Flag("do_pad");
  for (const std::string_view key : {"pad_size", "size_divisor"}) {
    if (fields.Find(key) && pads) fields.Refuse(key, kCannot);
  }
  const bool is_square = fields.Find("default_to_square") ? fields.Flag("default_to_square")
                                                          : processor.size == kSquare;
  Size size = ReadSize(fields, "size", is_square ? kSquare : kShorterSide);
  const bool has_size = size.width > 0 || size.shorter > 0;
  const Size crop = ReadCrop(fields, processor, size);
  if (!has_size) return;
  if (crop.width > 0) {
    if (!SetCrop(frames, size, crop))
      fields.Refuse("size", "the server cannot crop that to crop_size");
  } else if (size.longer >= size.shorter && size.shorter > 0) {
    SetSize(frames, Frames::SHORTER_SIDE, size.longer, size.shorter);
  } else if (size.width == 0) {
    fields.Refuse("size", kCannot);
  } else if (processor.names == "DPT") {
    const int multiple = std::max(SideOf(fields.Number("ensure_multiple_of").value_or(1)), 1);
    const auto rounded = [&](double side) {
      return static_cast<int>(std::rint(side / multiple)) * multiple;
    };
    SetSize(frames, Frames::STRETCH, rounded(size.width), rounded(size.height));
    if (!fields.Flag("keep_aspect_ratio")) return;
    SetSize(frames, Frames::LEAST_SCALING, size.width, size.height);
    frames.set_size_multiple(multiple);
  } else {
    const bool warps = processor.names == "VitPose";
    SetSize(frames, warps ? Frames::LETTERBOX_UNBIASED : Frames::STRETCH, size.width, size.height);
  }
}

// The libraries scale a level by `factor` first, and then normalise it.
void SetLevels(Frames& frames, const std::vector<double>& means,
               const std::vector<double>& deviations, double factor) {
  for (const double mean : means) frames.add_mean(static_cast<float>(mean / factor));
  for (const double deviation : deviations) frames.add_std(static_cast<float>(deviation / factor));
}

void ReadLevels(JsonFields& fields, Frames& frames) {
  const double factor = fields.Number("rescale_factor").value_or(1);
  std::vector<double> means = fields.Numbers("image_mean");
  std::vector<double> deviations = fields.Numbers("image_std");
  if (!fields.Flag("do_normalize")) {
    means = {};
    deviations = {1};
  }
  if (fields.Flag("do_flip_channel_order")) {
    frames.set_colour(Frames::BGR);
    std::ranges::reverse(means);
    std::ranges::reverse(deviations);
  }
  SetLevels(frames, means, deviations, fields.Flag("do_rescale") ? factor : 1);
}

}  // namespace

Frames FramesOfImageProcessor(JsonFields& fields, std::string_view model_type,
                              std::vector<std::string>& ignored) {
  const Processor& processor = ProcessorOf(fields, model_type);
  for (const std::string_view defaults : {processor.defaults, processor.levels, kCommonDefaults}) {
    CHECK_OK(fields.Parse(defaults));
  }
  Frames frames;
  ReadFit(fields, processor, frames);
  ReadLevels(fields, frames);
  const std::optional<double> filter = fields.Number("resample");
  frames.set_interpolation(filter == kBicubic ? Frames::BICUBIC : Frames::BILINEAR);
  if (filter != kBilinear && filter != kBicubic) {
    fields.Refuse("resample", "the server has bilinear (2) and bicubic (3)");
  }
  if (frames.fit() == Frames::LETTERBOX_UNBIASED) frames.set_interpolation(Frames::OPENCV_LINEAR);

  for (const std::string_view key : kIncidental) fields.Find(key);
  for (const std::string_view key : fields.Unread()) {
    if (key.starts_with("do_")) {
      fields.Refuse(key, "the server has no such step");
    } else {
      ignored.push_back(fields.Cite(key));
    }
  }
  return frames;
}

Frames FramesOfTimm(JsonFields& fields) {
  CHECK_OK(fields.Parse(R"({"input_size": [3, 224, 224], "interpolation": "bicubic",
                            "crop_pct": 0.875, "crop_mode": "center",
                            "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]})"));
  Frames frames;
  const std::string_view mode = fields.Text("crop_mode");
  if (mode != "center" && mode != "squash") fields.Refuse("crop_mode", kCannot);
  if (const std::vector<double> size = fields.Numbers("input_size");
      size.size() == 3 && SideOf(size[1]) > 0 && SideOf(size[2]) > 0) {
    SetSize(frames, mode == "squash" ? Frames::STRETCH_AND_CROP : Frames::CENTRE_CROP,
            SideOf(size[2]), SideOf(size[1]));
  } else {
    fields.Refuse("input_size", "it must be channels, height and width");
  }
  if (const double fraction = fields.Number("crop_pct").value_or(1); fraction <= 1) {
    frames.set_crop_fraction(fraction);
  } else {
    fields.Refuse("crop_pct", kCannot);
  }
  const std::string_view filter = fields.Text("interpolation");
  frames.set_interpolation(filter == "bilinear" ? Frames::BILINEAR : Frames::BICUBIC);
  if (filter != "bilinear" && filter != "bicubic") {
    fields.Refuse("interpolation", "the server has bilinear and bicubic");
  }
  SetLevels(frames, fields.Numbers("mean"), fields.Numbers("std"), 1.0 / 255);
  return frames;
}

}  // namespace convlane::models
