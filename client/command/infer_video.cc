#include "client/command/infer_video.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/command/interrupt.h"
#include "client/command/overlay.h"
#include "client/command/result.h"
#include "client/command/terminal.h"
#include "client/files/files.h"
#include "client/files/whole_file.h"
#include "client/results/json.h"
#include "client/video/url.h"
#include "client/video/watch.h"
#include "client/video/writer.h"

namespace convlane::command {
namespace {

double Rounded(double seconds) { return std::round(seconds * 1e6) / 1e6; }

std::string JsonLine(const watch::Picture& picture, double gap) {
  results::Json line = {{"frame", picture.frame}, {"time", Rounded(picture.time)}};
  if (gap > 0) line["gap"] = Rounded(gap);
  if (picture.answers) line["result"] = results::ResultJson(*picture.answers);
  if (picture.damaged) line["damaged"] = true;
  if (!picture.skipped.empty()) line["skipped"] = picture.skipped;
  return results::Dump(line);
}

std::string Text(const watch::Picture& picture, std::string_view subject) {
  const std::string heading = absl::StrFormat("frame %d at %.2f s", picture.frame, picture.time);
  if (picture.answers) return absl::StrCat(heading, "\n", ToText(*picture.answers, subject), "\n");
  return heading + (picture.damaged ? " is damaged\n\n" : " was skipped under overload\n\n");
}

// The frame with its answers drawn on it, or the picture that the model made of it.
absl::StatusOr<std::optional<Tensor>> Drawn(const watch::Picture& picture,
                                            std::span<const client::Box> regions) {
  if (!picture.answers || picture.answers->empty()) return std::nullopt;
  if (const auto* outputs = std::get_if<client::Outputs>(&picture.answers->front())) {
    if (outputs->empty()) return std::nullopt;
    return outputs->front().ToTensor();
  }
  if (picture.pixels) {
    RETURN_IF_ERROR(DrawAnswers(*picture.answers, *picture.pixels, regions));
  }
  return picture.pixels;
}

// Prints and draws each picture.
class Presenter {
 public:
  Presenter(const InferOptions& options, const client::InferRequest& request, watch::Writer* writer)
      : options_(options),
        request_(request),
        name_(watch::WithoutSecrets(options.inputs[0])),
        writer_(writer) {}

  absl::Status Show(const watch::Picture& picture, const watch::VideoInfo& video) {
    if (picture.gap > 0) {
      Note(absl::StrFormat("%s: going on after a gap of %.1f s", name_, picture.gap));
    }
    gap_ += picture.gap;
    if (picture.skipped == "rate") return absl::OkStatus();
    Print(options_.json ? JsonLine(picture, gap_)
                        : Text(picture, options_.model.regions.empty() ? "frame" : "region"));
    if (std::ferror(stdout) != 0)
      return absl::AbortedError("the standard output could not be written");
    gap_ = 0;
    if (picture.answers && !noted_omissions_) {
      const client::Omissions omissions = client::OmissionsOf(*picture.answers);
      noted_omissions_ = omissions.truncated || !omissions.cut.empty();
      NoteOmissions(absl::StrCat(name_, ", frame ", picture.frame), *picture.answers);
    }
    if (video.duration) {
      ShowProgress(std::clamp(picture.time / *video.duration, 0.0, 1.0),
                   absl::StrFormat("%.1f of %.1f s", picture.time, *video.duration));
    }
    if (writer_ == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::optional<Tensor> drawn, Drawn(picture, RegionsOf(request_)));
    if (!drawn) return absl::OkStatus();
    const double rate =
        std::min(video.frames_per_second, options_.model.max_fps.value_or(video.frames_per_second));
    return AboutFile(options_.output,
                     writer_->Write(*drawn, picture.time, 1 / rate, video.pixel_aspect));
  }

 private:
  const InferOptions& options_;
  const client::InferRequest& request_;
  const std::string name_;
  watch::Writer* const writer_;
  double gap_ = 0;  // Since the last line.
  bool noted_omissions_ = false;
};

}  // namespace

absl::Status CheckTakesVideo(const client::ModelInfo& model) {
  // The server says why it takes no frames.
  if (!model.task.empty() || !model.why_tensors_only.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "a video needs a model with frame settings; this takes only ", ToString(model.inputs)));
}

absl::Status InferVideo(const ServerOptions& server, const InferOptions& options,
                        const client::InferRequest& request, const client::ModelInfo& model,
                        OutputGuard& guard) {
  RETURN_IF_ERROR(CheckTakesVideo(model));
  const auto run = [&](watch::Writer* writer) {
    CatchInterrupts();
    Presenter presenter(options, request, writer);
    absl::Status status = watch::Watch({.connection = server.connection,
                                        .request = request,
                                        .location = options.inputs[0],
                                        .trust = options.camera_trust,
                                        .wants_pixels = writer != nullptr && model.task != "image",
                                        .on_picture = std::bind_front(&Presenter::Show, &presenter),
                                        .on_outage = Note,
                                        .stopped = [] { return Interrupt() != 0; }});
    Print("");  // Erases the progress bar.
    return status;
  };
  if (options.output.empty()) return run(nullptr);

  if (model.task == "embed" || model.task == "outputs") {
    return absl::InvalidArgumentError("this model's answers cannot be drawn; --json prints them");
  }
  if (model.task == "image" && options.model.regions.size() > 1) {
    return absl::InvalidArgumentError(
        "this model makes a picture of each region, and a video holds only one; give one --region");
  }
  const absl::StatusOr<std::string> container = watch::ContainerOfName(options.output);
  RETURN_IF_ERROR(AboutFile(options.output, container.status()));
  guard.Protect(options.inputs[0]);
  RETURN_IF_ERROR(guard.Claim(options.output, "the result"));
  std::signal(SIGPIPE, SIG_IGN);  // A reader that leaves must not cost the video its index.
  // What was drawn before a failure is kept.
  absl::Status watched;
  const absl::Status written = WriteWholeFile(options.output, [&](const auto& draft) {
    watch::Writer writer(draft, *container);
    watched = run(&writer);
    return AboutFile(options.output, writer.Finish());
  });
  return watched.ok() ? written : watched;
}

}  // namespace convlane::command
