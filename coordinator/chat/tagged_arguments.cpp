#include <set>

#include "coordinator/chat/answer_parser.h"
#include "coordinator/chat/values.h"

namespace numoe::coordinator {
namespace {

class TaggedArguments {
 public:
  TaggedArguments(Reader& reader, const AnswerShape& shape, const std::string& name, Reader::Sink json)
      : reader_(reader),
        shape_(shape),
        dialect_(*shape.dialect),
        tags_(dialect_.arguments),
        tool_(shape.find_tool(name)),
        json_(json) {}

  bool copy() {
    for (std::string key; reader_.tries([&] { return read_key(key); });) {
      json_((given_.empty() ? "{" : ",") + to_text(key) + ":");
      given_.insert(key);
      if (!copy_value_of(key)) return false;
    }
    if (!reader_.skip_parts(tags_.close) && !is_at_end_of_call()) return false;
    json_(given_.empty() ? "{}" : "}");
    return true;
  }

 private:
  [[nodiscard]] Parameter parameter(const std::string& key) const {
    static const Json unknown;
    return {tool_ != nullptr ? tool_->parameters : unknown, key};
  }

  [[nodiscard]] bool is_awaited(const std::string& key) const {
    return !given_.contains(key) && parameter(key).is_declared();
  }

  bool read_key(std::string& key) {
    const bool is_opened = reader_.skip_loosely(tags_.before_key);
    reader_.skip_spaces();
    key = trimmed(reader_.read_until(tags_.never_in_key));
    if (is_opened && reader_.skip_loosely(tags_.after_key)) return true;
    return is_awaited(key) &&
           (is_opened ? reader_.skip_parts(tags_.after_key) : reader_.skip_loosely(tags_.after_key));
  }

  /// Whether the model stops here, or calls a declared tool.
  bool is_after_call() {
    return reader_.is_at_own_end() || reader_.looks_ahead([&] {
      const bool is_opened = reader_.skip_parts(dialect_.call.open);
      if (!reader_.skip_parts(dialect_.before_name) && !is_opened) return false;
      return shape_.find_tool(reader_.read_until(kEndsOfToolNames)) != nullptr;
    });
  }

  /// Only this shows that no argument was cut off.
  bool is_at_end_of_call() {
    return reader_.looks_ahead([&] {
      const bool has_own_close = reader_.skip_parts(tags_.close);
      if (reader_.skip_loosely(dialect_.call.close)) return true;
      reader_.skip_spaces();
      return (has_own_close && !reader_.peek()) || ((has_own_close || tool_ != nullptr) && is_after_call());
    });
  }

  /// Whether a closing tag and this key come later in the call.
  bool is_given_later(const std::string& key) {
    const std::array tags{first_tag(tags_.after_value), first_tag(dialect_.call.close)};
    return reader_.looks_ahead([&] {
      for (std::string next; reader_.pass_until(tags, [](std::string_view) {}) == tags[0];) {
        reader_.skip(tags[0]);
        if (reader_.tries([&] { return read_key(next); }) && next == key) return true;
      }
      return false;
    });
  }

  /// Whether tags that end a call are here, and then another call, or no tag that could end the value
  /// instead.
  bool is_at_last_end() {
    const std::array tags{first_tag(tags_.after_value), first_tag(dialect_.call.close)};
    return reader_.looks_ahead([&] {
      const bool has_own_close = reader_.skip_parts(tags_.close);
      if (!reader_.skip_loosely(dialect_.call.close) && !has_own_close) return false;
      return is_after_call() ||
             (reader_.pass_until(tags, [](std::string_view) {}).empty() && reader_.is_at_own_end());
    });
  }

  /// At a tag within or after a value.
  bool skip_end_of_value(bool starts_line) {
    std::string key;
    const auto is_at_key = [&] { return reader_.looks_ahead([&] { return read_key(key); }); };
    const auto is_at_next = [&] { return is_at_key() || is_at_end_of_call() || is_at_last_end(); };
    if (reader_.tries([&] { return reader_.skip_loosely(tags_.after_value) && is_at_next(); })) return true;
    // Without its closing tag, what follows must leave no doubt.
    if (tool_ == nullptr || (is_framed() && !starts_line)) return false;
    return (is_at_key() && is_awaited(key) && !is_given_later(key)) || is_at_last_end();
  }

  /// Whether a newline on each side of a value is no part of it.
  [[nodiscard]] bool is_framed() const { return tags_.after_value.starts_with('\n'); }

  bool pass_value(Reader::Sink sink) {
    const std::array tags{first_tag(tags_.after_value), first_tag(tags_.before_key), first_tag(tags_.close),
                          first_tag(dialect_.call.close)};
    bool holds_newline = false;
    const auto pass = [&](std::string_view text) {
      if (std::exchange(holds_newline, is_framed() && text.ends_with('\n'))) sink("\n");
      if (holds_newline) text.remove_suffix(1);
      if (!text.empty()) sink(text);
    };
    while (true) {
      const std::string_view tag = reader_.pass_until(tags, pass);
      if (tag.empty()) break;
      if (skip_end_of_value(reader_.since(0).ends_with('\n'))) return true;
      reader_.skip(tag);
      pass(tag);
    }
    if (holds_newline) sink("\n");
    return false;
  }

  bool copy_value_of(const std::string& key) {
    const Parameter own = parameter(key);
    const bool says_string = !tags_.labels[0].empty() && reader_.label() == tags_.labels[0];
    if (is_framed()) reader_.skip("\n");
    if (own.is_surely_string(reader_.peek().value_or(' '))) {
      json_("\"");
      if (!pass_value([&](std::string_view text) { json_(json_escaped(text)); })) return false;
      json_("\"");
      return true;
    }
    std::string raw;
    if (!reader_.tries([&] { return pass_value([&](std::string_view text) { raw += text; }); })) return false;
    json_(own.to_json(raw, says_string));
    return true;
  }

  Reader& reader_;
  const AnswerShape& shape_;
  const Dialect& dialect_;
  const Notation& tags_;
  const Tool* tool_;
  Reader::Sink json_;
  std::set<std::string> given_;
};

}  // namespace

bool copy_tagged_arguments(Reader& reader, const AnswerShape& shape, const std::string& tool,
                           Reader::Sink json) {
  return TaggedArguments(reader, shape, tool, json).copy();
}

}  // namespace numoe::coordinator
