#include "coordinator/json.h"

#include "base/error.h"

namespace numoe::coordinator {
namespace {

/// Looks over a text before anything is built: copying and printing a value recurse, and an object that keeps
/// its order finds each key by a search.
class Bounds final : public Json::json_sax_t {
 public:
  Bounds(size_t most_keys, size_t most_values) : most_keys_(most_keys), most_values_(most_values) {}

  bool null() override { return count_value(); }
  bool boolean(bool /*value*/) override { return count_value(); }
  bool number_integer(int64_t /*value*/) override { return count_value(); }
  bool number_unsigned(uint64_t /*value*/) override { return count_value(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return count_value(); }
  bool string(std::string& /*value*/) override { return count_value(); }
  bool binary(binary_t& /*value*/) override { return count_value(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& /*key*/) override {
    if (++keys_.back() > most_keys_) throw Error("an object has more than {} keys; use fewer", most_keys_);
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    const std::string_view message = error.what();
    const std::string_view cause = message.substr(message.find(' ') + 1);
    throw Error("it is not JSON ({}); mend it there",
                cause.substr(0, std::min<size_t>(cause.find("; last read"), 200)));
  }

 private:
  bool count_value() {
    if (++values_ > most_values_) throw Error("it has more than {} values; use fewer", most_values_);
    return true;
  }

  bool open() {
    if (keys_.size() == kMostJsonDepth) throw Error("it nests more than {} deep; flatten it", kMostJsonDepth);
    keys_.push_back(0);
    return count_value();
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  size_t most_keys_;
  size_t most_values_;
  std::vector<size_t> keys_;
  size_t values_ = 0;
};

}  // namespace

void require_json(std::string_view text, size_t most_keys, size_t most_values) {
  Bounds bounds(most_keys, most_values);
  Json::sax_parse(text, &bounds);
}

Json parse_json(std::string_view text) {
  require_json(text, kMostJsonKeys, kMostJsonValues);
  return Json::parse(text);
}

std::optional<Json> try_parse_json(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace numoe::coordinator
