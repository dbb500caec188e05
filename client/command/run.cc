// `convlane conv`, `filter`, `chain` and the other operations.
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/command/commands.h"
#include "client/command/guarded_files.h"
#include "client/command/requests.h"
#include "client/command/terminal.h"
#include "client/draw/text.h"
#include "client/files/files.h"
#include "client/library/client.h"

namespace convlane::command {
namespace {

void Report(const RunOptions& options, const client::RunReply& reply) {
  const v1::Timing& timing = reply.response.timing();
  Print(absl::StrFormat("%s: %s, on %s in %.3f ms (%.3f ms in the server in all)\n",
                        Printable(options.output), ToString(reply.output.type()),
                        reply.response.backend(), timing.compute_us() / 1e3,
                        timing.total_us() / 1e3));
  std::vector<std::vector<std::string>> rows;
  for (const v1::Step& step : reply.response.steps()) {
    rows.push_back({"", step.operation(), step.provider(), step.kernel()});
  }
  Print(Table(rows));
}

}  // namespace

absl::Status RunOperations(const ServerOptions& server, const RunOptions& options) {
  ASSIGN_OR_RETURN(const std::optional<PictureFormat> picture, FormatOfName(options.output));
  if (picture && options.chain.layout != "channels_last") {
    return AboutFile(options.output, absl::InvalidArgumentError(
                                         "a picture's channels come last; write a .npy file"));
  }
  OutputGuard guard;
  ProtectFiles(server, options.chain, guard);
  guard.Protect(options.input);
  RETURN_IF_ERROR(guard.Claim(options.output, options.input));
  ASSIGN_OR_RETURN(v1::RunRequest request, MakeRunRequest(server, options.chain));
  ASSIGN_OR_RETURN(const Tensor input, ReadOperand(options.input, request));
  request.set_describe_steps(options.show_steps);
  if (picture && options.chain.result_type.empty()) {
    const bool wide = input.dtype() == DType::kUint16;
    if (wide && picture == PictureFormat::kJpeg) {
      return AboutFile(options.output,
                       absl::InvalidArgumentError("a JPEG cannot hold the input's 16 bits; write a "
                                                  "PNG, or saturate with --result-type uint8"));
    }
    request.set_result_type(wide ? v1::DATA_TYPE_UINT16 : v1::DATA_TYPE_UINT8);
  }
  ASSIGN_OR_RETURN(const client::RunReply reply,
                   client::Client(server.connection).Run(std::move(request), input));
  RETURN_IF_ERROR(WriteTensor(options.output, reply.output));
  if (!options.quiet) Report(options, reply);
  return absl::OkStatus();
}

}  // namespace convlane::command
