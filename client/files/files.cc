#include "client/files/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <type_traits>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "client/files/npy.h"
#include "client/files/whole_file.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/formulas.h"
#include "kernels/ops/pages.h"

namespace convlane {
namespace {

namespace fs = std::filesystem;

absl::Status LastError(const fs::path& path) { return absl::ErrnoToStatus(errno, path.string()); }

absl::StatusOr<FileKind> KindOf(const fs::path& path, std::span<const std::byte> start) {
  if (IsNpy(start)) return FileKind::kArray;
  if (DetectPictureFormat(start)) return FileKind::kPicture;
  const std::string unknown =
      absl::StrCat("is not a ", kPictureFormats, " picture, nor a .npy file");
  return AboutFile(path, Invalid("it ", DescribeOtherFormat(start).value_or(unknown)));
}

absl::StatusOr<std::vector<std::byte>> ReadStart(const fs::path& path) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return LastError(path);
  const absl::Cleanup close = [&] { std::fclose(file); };
  std::vector<std::byte> start(kFormatBytes);
  start.resize(std::fread(start.data(), 1, start.size(), file));
  if (std::ferror(file) != 0) return LastError(path);
  return start;
}

}  // namespace

absl::Status AboutFile(const fs::path& path, const absl::Status& status) {
  return About(path.string(), status);
}

absl::StatusOr<Tensor> ReadFile(const fs::path& path) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return LastError(path);
  const absl::Cleanup close = [&] { std::fclose(file); };
  std::error_code no_size;
  const uintmax_t stated = fs::file_size(path, no_size);
  const auto contents = std::make_shared<std::vector<std::byte>>();
  size_t size = 0;
  // A byte more than the file has, so that one read finds its end.
  for (size_t room = no_size ? 1 << 16 : stated + 1; size == contents->size(); room *= 2) {
    if (room > kMaxElements) {
      return AboutFile(path, absl::InvalidArgumentError("it is too large; the limit is 2 GiB"));
    }
    contents->reserve(room);
    AdviseHugePages(contents->data(), room);
    contents->resize(room);
    size += std::fread(contents->data() + size, 1, room - size, file);
  }
  if (std::ferror(file) != 0) return LastError(path);
  return Tensor(TensorType::Make(DType::kUint8, {static_cast<int64_t>(size)}).value(),
                std::shared_ptr<std::byte>(contents, contents->data()));
}

absl::Status WriteFile(const fs::path& path, std::string_view text) {
  return WriteWholeFile(path, {std::as_bytes(std::span(text))});
}

absl::StatusOr<FileKind> KindOfFile(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::vector<std::byte> start, ReadStart(path));
  return KindOf(path, start);
}

bool IsVideoFile(const fs::path& path) {
  if (std::error_code error; !fs::is_regular_file(path, error)) return false;
  const absl::StatusOr<std::vector<std::byte>> start = ReadStart(path);
  if (!start.ok() || IsNpy(*start)) return false;
  // Only its name tells Motion JPEG from a phone's photo, which may hold further pictures too.
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  return IsVideo(*start) || extension == ".mjpeg" || extension == ".mjpg";
}

absl::StatusOr<Tensor> ParseTensor(const fs::path& path, const Tensor& file) {
  ASSIGN_OR_RETURN(const FileKind kind, KindOf(path, file.bytes()));
  const absl::StatusOr<Tensor> tensor =
      kind == FileKind::kArray ? ParseNpy(file.bytes()) : DecodePicture(file.bytes());
  return tensor.ok() ? tensor : AboutFile(path, tensor.status());
}

absl::StatusOr<Tensor> ReadTensor(const fs::path& path) {
  ASSIGN_OR_RETURN(const Tensor file, ReadFile(path));
  return ParseTensor(path, file);
}

absl::StatusOr<std::optional<PictureFormat>> FormatOfName(const fs::path& path) {
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  if (extension == ".npy") return std::nullopt;
  if (extension == ".png") return PictureFormat::kPng;
  if (extension == ".jpg" || extension == ".jpeg") return PictureFormat::kJpeg;
  return AboutFile(path, absl::InvalidArgumentError("the name must end in .npy, .png or .jpg"));
}

absl::Status WriteTensor(const fs::path& path, const Tensor& tensor) {
  ASSIGN_OR_RETURN(const std::optional<PictureFormat> format, FormatOfName(path));
  if (!format) {
    const std::string header = NpyHeader(tensor.type());
    return WriteWholeFile(path, {std::as_bytes(std::span(header)), tensor.bytes()});
  }
  Dims shape = tensor.shape();
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  const auto file = EncodePicture(tensor.Reshaped(shape), *format);
  if (!file.ok()) {
    return AboutFile(path, absl::InvalidArgumentError(absl::StrCat(
                               file.status().message(), "; a .npy file holds any tensor")));
  }
  return WriteWholeFile(path, {*file});
}

Tensor Converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(tensor.type().WithDType(dtype));
  VisitDType(dtype, [&]<class To>(To) {
    const auto store = [&](const auto& values) {
      std::ranges::transform(values, result.mutable_values<To>().begin(), [](auto value) {
        if constexpr (std::is_integral_v<To>) {
          return Saturate<To>(value);
        } else {
          return static_cast<To>(value);
        }
      });
    };
    IsFloat(tensor.dtype()) ? store(tensor.ToFloats()) : store(tensor.ToInts());
  });
  return result;
}

}  // namespace convlane
