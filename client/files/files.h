// The files that users name. Every error starts with the file's path, and a failed write leaves
// what was there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "media/picture/picture.h"

namespace convlane {

absl::Status AboutFile(const std::filesystem::path& path, const absl::Status& status);

// UINT8 [size]. Also reads pipes.
absl::StatusOr<Tensor> ReadFile(const std::filesystem::path& path);
absl::Status WriteFile(const std::filesystem::path& path, std::string_view text);

enum class FileKind : uint8_t { kPicture, kArray };
// By its first bytes. The error for any other file says what it is.
absl::StatusOr<FileKind> KindOfFile(const std::filesystem::path& path);
// By its first bytes. A pipe is none, because a look at it would take them away.
bool IsVideoFile(const std::filesystem::path& path);

// A picture or a .npy file, told by its contents. `file` is what ReadFile gave for `path`.
absl::StatusOr<Tensor> ParseTensor(const std::filesystem::path& path, const Tensor& file);
absl::StatusOr<Tensor> ReadTensor(const std::filesystem::path& path);

// By the extension, in any case: a picture format, nullopt for .npy, or an error.
absl::StatusOr<std::optional<PictureFormat>> FormatOfName(const std::filesystem::path& path);
// In the format that the name asks for. A picture may have a batch axis of 1.
absl::Status WriteTensor(const std::filesystem::path& path, const Tensor& tensor);

// Conversions to integers round and saturate.
Tensor Converted(const Tensor& tensor, DType dtype);

}  // namespace convlane
