#include "coordinator/chat/answer_parser.h"

#include "coordinator/chat/values.h"

namespace numoe::coordinator {
namespace {

/// Reads what follows a marker that opens a call.
class CallParser {
 public:
  CallParser(Reader& reader, const AnswerShape& shape, DeltaSink sink)
      : reader_(reader), shape_(shape), dialect_(*shape.dialect), sink_(sink) {}

  /// Returns false, having passed on nothing, if no call begins here.
  bool parse() {
    if (read_calls()) reader_.skip_loosely(dialect_.close_call);
    return has_begun_;
  }

 private:
  bool read_calls() {
    if (dialect_.calls == Dialect::Calls::kObject) return read_object();
    if (dialect_.calls == Dialect::Calls::kList) return read_list();
    if (!reader_.skip_loosely(dialect_.before_name)) return false;
    reader_.skip_spaces();
    const std::string name = reader_.read_until(kEndsOfToolNames);
    if (name.empty() || !reader_.skip_loosely(dialect_.after_name)) return false;
    return dialect_.calls == Dialect::Calls::kTagged ? read_tagged(name) : read_arguments(name);
  }

  bool read_list() {
    if (!reader_.skip_loosely("[")) return false;
    do {
      if (!read_object()) return false;
    } while (reader_.skip_loosely(","));
    return reader_.skip_loosely("]");
  }

  bool read_object() {
    std::string name;
    std::optional<std::string> early_arguments;
    if (!reader_.skip_loosely("{")) return false;
    do {
      const std::optional<std::string> key = read_whole_value();
      if (!key || !reader_.skip_loosely(":")) return false;
      const bool has_arguments = key == R"("arguments")" || key == R"("parameters")";
      if (has_arguments && !name.empty()) return read_arguments(name) && reader_.skip_loosely("}");
      const std::optional<std::string> value = read_whole_value();
      if (!value) return false;
      if (has_arguments) early_arguments = value;
      if (key == R"("name")" && value->starts_with('"')) name = Json::parse(*value);
    } while (reader_.skip_loosely(","));
    if (name.empty() || !early_arguments.value_or("{").starts_with('{') || !reader_.skip_loosely("}"))
      return false;
    begin(name);
    add(early_arguments.value_or("{}"));
    return true;
  }

  std::optional<std::string> read_whole_value() {
    std::string json;
    if (!copy_value(reader_, kJsonNotation, [&](std::string_view text) { json += text; }))
      return std::nullopt;
    return json;
  }

  bool read_arguments(const std::string& name) {
    reader_.skip_spaces();
    if (!reader_.is_at("{")) return false;
    begin(name);
    return copy_value(reader_, dialect_.arguments, [&](std::string_view json) { add(json); });
  }

  bool read_tagged(const std::string& name) {
    const Notation& tags = dialect_.arguments;
    for (bool is_first = true;; is_first = false) {
      const size_t start = reader_.position();
      const bool has_key = reader_.skip_loosely(tags.before_key);
      const std::string key = has_key ? reader_.read_until(tags.never_in_key) : "";
      if (has_key ? !reader_.skip_loosely(tags.after_key) : !is_at_end_of_tags()) {
        reader_.go_back_to(start);
        return false;
      }
      if (is_first) begin(name);
      if (!has_key) {
        add(is_first ? "{}" : "}");
        return true;
      }
      add((is_first ? "{" : ",") + to_text(trimmed(key)) + ":");
      if (!copy_tagged_value(reader_, tags, parameter_of(name, std::string(trimmed(key))),
                             [&](std::string_view json) { add(json); }))
        return false;
    }
  }

  /// Only a closing tag shows that no argument was cut off.
  bool is_at_end_of_tags() {
    if (!dialect_.arguments.close.empty() && reader_.skip_loosely(dialect_.arguments.close)) return true;
    reader_.skip_spaces();
    return reader_.is_at(dialect_.close_call);
  }

  [[nodiscard]] Parameter parameter_of(const std::string& name, const std::string& key) const {
    static const Json unknown;
    const auto tool = std::ranges::find(shape_.tools, name, &Tool::name);
    return {tool != shape_.tools.end() ? tool->parameters : unknown, key};
  }

  void begin(const std::string& name) {
    has_begun_ = true;
    sink_(DeltaKind::kCall, name);
  }
  void add(std::string_view json) { sink_(DeltaKind::kArguments, json); }

  Reader& reader_;
  const AnswerShape& shape_;
  const Dialect& dialect_;
  DeltaSink sink_;
  bool has_begun_ = false;
};

/// Reasoning or content, without the white space that only sets it off from the markers around it.
class Prose {
 public:
  Prose(DeltaKind kind, DeltaSink sink, bool has_begun) : kind_(kind), sink_(sink), has_begun_(has_begun) {}

  void add(std::string_view text) {
    if (!has_begun_) {
      // The first line of an answer may be indented.
      text.remove_prefix(
          std::min(text.size(), text.find_first_not_of(kind_ == DeltaKind::kContent ? "\r\n" : kSpaces)));
      has_begun_ = !text.empty();
    }
    const size_t end = text.find_last_not_of(kSpaces) + 1;
    if (end != 0) sink_(kind_, std::exchange(spaces_, "").append(text.substr(0, end)));
    spaces_ += text.substr(end);
  }

  void keep_last_spaces() {
    if (!spaces_.empty()) sink_(kind_, spaces_);
  }

 private:
  DeltaKind kind_;
  DeltaSink sink_;
  bool has_begun_;
  std::string spaces_;
};

/// Reads up to `end`, and returns whether it met a call.
bool read_prose(Reader& reader, const AnswerShape& shape, std::string_view end, Prose& prose,
                DeltaSink sink) {
  const std::string_view open_call = shape.tools.empty() ? "" : shape.dialect->open_call;
  const std::string_view other_open_call = shape.tools.empty() ? "" : shape.dialect->other_open_call;
  bool has_calls = false;
  while (true) {
    const std::string_view marker =
        reader.pass_until({end, open_call, other_open_call}, [&](std::string_view text) { prose.add(text); });
    if (marker.empty() || marker == end) return has_calls;
    const size_t start = reader.position();
    if (CallParser(reader, shape, sink).parse()) {
      has_calls = true;
    } else {
      reader.go_back_to(start);
      prose.add(marker);
    }
  }
}

}  // namespace

void parse_answer(Reader::Source source, const AnswerShape& shape, DeltaSink sink) {
  using Start = AnswerShape::Start;
  Reader reader(source);
  const bool may_open = shape.start == Start::kFresh || shape.start == Start::kInReasoning;
  bool has_calls = false;
  if ((may_open && reader.skip_loosely(shape.dialect->open_reasoning)) ||
      shape.start == Start::kInReasoning) {
    Prose reasoning(DeltaKind::kReasoning, sink, false);
    has_calls = read_prose(reader, shape, shape.dialect->close_reasoning, reasoning, sink);
  }
  Prose content(DeltaKind::kContent, sink, shape.start == Start::kInContent);
  if (shape.is_json_or_calls) reader.skip_spaces();
  // A marker within JSON is part of a string.
  const bool is_json = shape.is_json_or_calls && reader.peek() != shape.dialect->open_call.front();
  has_calls |= read_prose(reader, is_json ? AnswerShape{shape.dialect} : shape, "", content, sink);
  if (!has_calls) content.keep_last_spaces();
}

}  // namespace numoe::coordinator
