#include "server/transport/http/wire.h"

#include <Poco/Exception.h>
#include <Poco/URI.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "text/quoted.h"

namespace convlane::rest {

namespace beast = boost::beast::http;
using boost::system::error_code;
using Text = boost::beast::string_view;

class RequestReader::Parser final : public beast::basic_parser</*isRequest=*/true> {
 public:
  Parser() {
    header_limit(kMaxHeaderBytes);
    body_limit(boost::none);  // It depends on the route.
  }

  absl::Status Take(absl::Cord& piece) {
    // Beast needs each line in one piece.
    if (!unfinished_line_.empty()) piece.Prepend(std::exchange(unfinished_line_, {}));
    const bool had_header = is_header_done();
    piece_ = &piece;
    while (!piece.empty() && !is_done() && is_header_done() == had_header) {
      const std::string_view bytes = piece.Flatten();
      error_code error;
      const size_t taken = put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
      piece.RemovePrefix(taken);
      taken_bytes_ += taken;
      // The caller keeps all the bytes, but limits only the body.
      if (taken_bytes_ > 2 * (request.body.size() + kMaxHeaderBytes)) {
        return Invalid("the chunks' headers are longer than the body; send larger chunks");
      }
      if (error == beast::error::need_more && piece.size() <= kMaxHeaderBytes) {
        unfinished_line_ = std::string(std::exchange(piece, {}));
      } else if (error) {
        return Invalid("the request is not valid HTTP/1.1: ", error.message());
      }
    }
    return is_header_done() && !had_header ? ReadTarget() : absl::OkStatus();
  }

  Request request;

 private:
  absl::Status ReadTarget() try {
    request.keeps_alive = keep_alive() && version_ >= 11;
    if (const auto length = content_length()) {
      request.content_length = std::min<uint64_t>(*length, INT64_MAX);
    }
    const Poco::URI uri(target_);
    uri.getPathSegments(request.path);
    request.query = uri.getQueryParameters();
    return absl::OkStatus();
  } catch (const Poco::Exception& error) {
    return Invalid("the URL ", Quoted(target_), " is not valid: ", Sendable(error.message()));
  }

  void on_request_impl(beast::verb /*verb*/, Text method, Text target, int version,
                       error_code& /*error*/) override {
    request.method = method;
    target_ = target;
    version_ = version;
  }
  void on_field_impl(beast::field /*field*/, Text name, Text value,
                     error_code& /*error*/) override {
    // One that comes twice is a list.
    std::string& known = request.headers[absl::AsciiStrToLower(std::string_view(name))];
    absl::StrAppend(&known, known.empty() ? "" : ", ", std::string_view(value));
  }
  size_t on_body_impl(Text body, error_code& /*error*/) override {
    request.body.Append(piece_->Subcord(body.data() - piece_->TryFlat()->data(), body.size()));
    return body.size();
  }
  size_t on_chunk_body_impl(uint64_t /*remain*/, Text body, error_code& error) override {
    return on_body_impl(body, error);
  }

  void on_response_impl(int, Text, int, error_code&) override {}
  void on_trailer_field_impl(beast::field, Text, Text, error_code&) override {}
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(uint64_t, Text, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  const absl::Cord* piece_ = nullptr;
  size_t taken_bytes_ = 0;
  std::string unfinished_line_;
  std::string target_;
  int version_ = 0;
};

RequestReader::RequestReader() : parser_(std::make_unique<Parser>()) {}
RequestReader::~RequestReader() = default;

absl::Status RequestReader::Take(absl::Cord& piece) { return parser_->Take(piece); }
bool RequestReader::has_header() const { return parser_->is_header_done(); }
bool RequestReader::is_done() const { return parser_->is_done(); }
Request& RequestReader::request() { return parser_->request; }

int64_t RequestReader::bytes_to_come() const {
  const Request& request = parser_->request;
  return request.content_length ? *request.content_length - request.body.size() : 0;
}

absl::Cord Serialize(const Response& response, bool keeps_alive, bool with_body) {
  std::string header = absl::StrCat(
      "HTTP/1.1 ", response.status, " ",
      std::string_view(beast::obsolete_reason(beast::int_to_status(response.status))),
      "\r\nContent-Type: ", response.content_type, "\r\nContent-Length: ", response.body.size(),
      "\r\nX-Content-Type-Options: nosniff\r\n", keeps_alive ? "" : "Connection: close\r\n");
  for (const auto& [name, value] : response.headers)
    absl::StrAppend(&header, name, ": ", value, "\r\n");
  absl::Cord bytes(std::move(header.append("\r\n")));
  if (with_body) bytes.Append(response.body);
  return bytes;
}

}  // namespace convlane::rest
