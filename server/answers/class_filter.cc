#include "server/answers/class_filter.h"

#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/ops/arithmetic.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

constexpr size_t kMaxTextBytes = 1 << 14;

class ClassFilter {
 public:
  ClassFilter(int classes, std::span<const std::string> labels)
      : classes_(classes), labels_(labels), bits_(CeilDiv(classes, 64)) {}

  const std::vector<uint64_t>& bits() const { return bits_; }

  absl::Status AddNumber(double number) {
    if (number < 0 || number >= classes_ || number != std::floor(number)) {
      return Invalid("parameter classes holds '", number,
                     "'; each must be a label, or a number below ", classes_);
    }
    Set(static_cast<size_t>(number));
    return absl::OkStatus();
  }

  // One label, a JSON list, or words between commas.
  absl::Status AddText(std::string_view text) {
    RETURN_IF_ERROR(CheckRange("the length of parameter classes", text.size(), 0U, kMaxTextBytes));
    if (text.empty()) {
      return Invalid(
          "parameter classes is empty; leave it out for every class, or give [] for none");
    }
    if (AddLabel(text)) return absl::OkStatus();
    if (text.starts_with('[')) return AddList(text);
    for (const std::string_view word : absl::StrSplit(text, ',')) {
      RETURN_IF_ERROR(AddWord(absl::StripAsciiWhitespace(word)));
    }
    return absl::OkStatus();
  }

 private:
  void Set(size_t index) { bits_[index / 64] |= uint64_t{1} << index % 64; }

  // Several classes may have one label.
  bool AddLabel(std::string_view label) {
    bool found = false;
    for (size_t index = 0; index < labels_.size(); ++index) {
      if (labels_[index] != label) continue;
      Set(index);
      found = true;
    }
    return found;
  }

  absl::Status AddList(std::string_view json) {
    google::protobuf::ListValue list;
    const auto is_class = [](const google::protobuf::Value& each) {
      return each.has_number_value() || each.has_string_value();
    };
    if (!google::protobuf::util::JsonStringToMessage(json, &list).ok() ||
        !std::ranges::all_of(list.values(), is_class)) {
      return Invalid("parameter classes is ", Quoted(json),
                     "; a list must be JSON of numbers and labels, as [0, 2, \"bus\"]");
    }
    for (const google::protobuf::Value& each : list.values()) {
      RETURN_IF_ERROR(each.has_number_value() ? AddNumber(each.number_value())
                                              : AddWord(each.string_value()));
    }
    return absl::OkStatus();
  }

  absl::Status AddWord(std::string_view word) {
    if (AddLabel(word)) return absl::OkStatus();
    int number = 0;
    const bool is_number = absl::SimpleAtoi(word, &number);
    if (is_number && !has_numbers_as_labels_) return AddNumber(number);
    const std::vector<std::string_view> labels(labels_.begin(), labels_.end());
    return Invalid("parameter classes holds ", Quoted(word), DidYouMean(word, labels),
                   labels.empty() ? "; the model has no labels" : "; the labels are ",
                   ListNames(labels), ", and classes go by number as [0, ", classes_ - 1, "]");
  }

  // Then a number in text is likelier a wrong label than a class's own number.
  bool HasNumbersAsLabels() const {
    for (int index = 0; index < std::ssize(labels_); ++index) {
      if (int number = 0; absl::SimpleAtoi(labels_[index], &number) && number != index) return true;
    }
    return false;
  }

  int classes_;
  std::span<const std::string> labels_;
  bool has_numbers_as_labels_ = HasNumbersAsLabels();
  std::vector<uint64_t> bits_;
};

}  // namespace

absl::StatusOr<std::vector<uint64_t>> ReadClassFilter(ParameterReader& parameters, int classes,
                                                      std::span<const std::string> labels) {
  const Parameter* given = parameters.Find("classes");
  if (given == nullptr) return std::vector(CeilDiv(classes, 64), ~uint64_t{0});
  ClassFilter filter(classes, labels);
  if (const auto* text = std::get_if<std::string>(given)) {
    RETURN_IF_ERROR(filter.AddText(*text));
  } else {
    ASSIGN_OR_RETURN(const int number, parameters.Integer("classes", 0, classes - 1, 0));
    RETURN_IF_ERROR(filter.AddNumber(number));
  }
  return filter.bits();
}

}  // namespace convlane::models
