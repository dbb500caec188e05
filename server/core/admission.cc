#include "server/core/admission.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::core {
namespace {

std::string NoRoom(std::string_view thing, int64_t all, int64_t own, std::string_view flag,
                   int64_t limit) {
  if (all >= limit) {
    return absl::StrCat("no room for a ", thing, ": all ", limit, " that ", flag,
                        " allows are in use");
  }
  return absl::StrCat("no room for a ", thing, ": this connection holds ", own,
                      ", and may hold only as many as it leaves free; ", all, " of the ", limit,
                      " that ", flag, " allows are in use");
}

}  // namespace

Admission::Usage Admission::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

Admission::Usage Admission::UsageOf(const Account& account) const {
  const std::scoped_lock lock(mutex_);
  return account.usage_;
}

Admission::Ticket::Ticket(Admission& admission, std::shared_ptr<Account> account)
    : admission_(admission), account_(std::move(account)) {}

Admission::Ticket::~Ticket() { HoldReply(0); }

absl::Status Admission::Ticket::Admit(int64_t bytes) {
  const std::scoped_lock lock(admission_.mutex_);
  const Limits& limits = admission_.limits_;
  const Usage& own = account_->usage_;

  const int64_t unsent_share =
      limits.unsent_bytes / std::max<int64_t>(2, admission_.accounts_with_unsent_);
  if (own.unsent_bytes > unsent_share) {
    return absl::ResourceExhaustedError(
        absl::StrCat("this connection has not read ", own.unsent_bytes,
                     " bytes of replies; its share of --max-unsent is ", unsent_share));
  }
  if (own.requests >= limits.requests - admission_.usage_.requests) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the server is busy: it holds ", admission_.usage_.requests, " requests, ",
                     own.requests, " of this connection; --max-requests is ", limits.requests));
  }
  RETURN_IF_ERROR(CheckBytes(bytes));
  Hold({.requests = 1, .bytes = bytes});
  return absl::OkStatus();
}

absl::Status Admission::Ticket::Reserve(int64_t more_bytes) {
  const std::scoped_lock lock(admission_.mutex_);
  // Otherwise each new connection could leave one more huge reply unread.
  const int64_t unsent_limit = admission_.limits_.unsent_bytes;
  const int64_t share = unsent_limit / (admission_.accounts_with_unsent_ + 1);
  if (admission_.usage_.unsent_bytes > unsent_limit && more_bytes > share) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "no room for results of ", more_bytes, " bytes: ", admission_.usage_.unsent_bytes,
        " wait to be read, and a connection's share of --max-unsent is ", share));
  }
  RETURN_IF_ERROR(CheckBytes(more_bytes));
  Hold({.requests = held_.requests, .bytes = held_.bytes + more_bytes});
  return absl::OkStatus();
}

void Admission::Ticket::HoldReply(int64_t bytes) {
  const std::scoped_lock lock(admission_.mutex_);
  Hold({.unsent_bytes = bytes});
}

absl::Status Admission::Ticket::HoldDecoder(int64_t bytes) {
  const std::scoped_lock lock(admission_.mutex_);
  const Limits& limits = admission_.limits_;
  const Usage& all = admission_.usage_;
  const Usage& own = account_->usage_;
  if (held_.decoders == 0 && own.decoders >= limits.decoders - all.decoders) {
    return absl::ResourceExhaustedError(
        NoRoom("video decoder", all.decoders, own.decoders, "--max-decoders", limits.decoders));
  }
  const int64_t others = all.decoder_bytes - held_.decoder_bytes;
  const int64_t own_others = own.decoder_bytes - held_.decoder_bytes;
  if (bytes > held_.decoder_bytes && bytes > limits.decoder_bytes - others - own_others) {
    return absl::ResourceExhaustedError(
        absl::StrCat("no room for a video decoder of ", bytes, " bytes: the server holds ", others,
                     " for others, ", own_others, " of this connection; --max-decoder-memory is ",
                     limits.decoder_bytes));
  }
  Hold({.decoders = 1, .decoder_bytes = bytes});
  return absl::OkStatus();
}

absl::Status Admission::Ticket::AdmitTracker() {
  const std::scoped_lock lock(admission_.mutex_);
  const int64_t limit = admission_.limits_.trackers;
  const int64_t all = admission_.usage_.trackers;
  const int64_t own = account_->usage_.trackers;
  if (own >= limit - all) {
    return absl::ResourceExhaustedError(NoRoom("tracker", all, own, "--max-trackers", limit));
  }
  Hold({.trackers = 1});
  return absl::OkStatus();
}

absl::Status Admission::Ticket::CheckBytes(int64_t more_bytes) const {
  const int64_t limit = admission_.limits_.bytes;
  const int64_t own_others = account_->usage_.bytes - held_.bytes;
  if (more_bytes <= limit - admission_.usage_.bytes - own_others) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("no room for a request of ", held_.bytes + more_bytes,
                   " bytes: the server holds ", admission_.usage_.bytes - held_.bytes,
                   " for others, ", own_others, " of this connection; --max-admitted is ", limit));
}

void Admission::Ticket::Hold(const Usage& usage) {
  admission_.accounts_with_unsent_ -= account_->usage_.unsent_bytes > 0;
  for (Usage* total : {&admission_.usage_, &account_->usage_}) {
    total->requests += usage.requests - held_.requests;
    total->bytes += usage.bytes - held_.bytes;
    total->unsent_bytes += usage.unsent_bytes - held_.unsent_bytes;
    total->decoders += usage.decoders - held_.decoders;
    total->decoder_bytes += usage.decoder_bytes - held_.decoder_bytes;
    total->trackers += usage.trackers - held_.trackers;
  }
  admission_.accounts_with_unsent_ += account_->usage_.unsent_bytes > 0;
  held_ = usage;
}

}  // namespace convlane::core
