#include "coordinator/chat/answer_parser.h"
#include "coordinator/chat/values.h"

namespace numoe::coordinator {
namespace {

class CallParser {
 public:
  CallParser(Reader& reader, const AnswerShape& shape, DeltaSink sink)
      : reader_(reader), shape_(shape), dialect_(*shape.dialect), sink_(sink) {}

  CallsFound parse() {
    size_t end = reader_.position();
    const bool is_in_section = skip_open(dialect_.section);
    CallsFound found = CallsFound::kNone;
    size_t cuts = 0;
    while (true) {
      cuts = reader_.cuts_met();
      has_begun_ = false;
      is_marked_ = skip_open(dialect_.call) || (is_in_section && dialect_.call.open.empty());
      is_meant_ = is_marked_ || is_in_section;
      if (!(dialect_.calls == Dialect::Calls::kObject
                ? read_object()
                : read_named(is_in_section || found == CallsFound::kNone)))
        break;
      found = reader_.skip_parts(dialect_.call.close) ? CallsFound::kClosed : CallsFound::kUnclosed;
      end = reader_.position();
      reader_.skip_loosely(dialect_.separator);
    }
    // What could not be passed on before the cut is still part of the call, and no text.
    const bool is_cut = (has_begun_ || is_meant_) && reader_.cuts_met() != cuts;
    if (is_cut) reader_.pass_until({}, [](std::string_view) {});
    if (is_cut || has_begun_) return CallsFound::kBroken;
    reader_.go_to(end);
    return found != CallsFound::kNone && reader_.skip_parts(dialect_.section.close) ? CallsFound::kClosed
                                                                                    : found;
  }

  CallsFound parse_arguments(const std::string& name) {
    is_marked_ = true;
    const size_t start = reader_.position();
    const size_t cuts = reader_.cuts_met();
    if (reader_.is_at_own_end() ? add_whole_call(name, "{}") : read_arguments(name))
      return CallsFound::kUnclosed;
    if (has_begun_) return CallsFound::kBroken;
    const bool is_cut = reader_.cuts_met() != cuts;
    reader_.go_to(start);
    if (is_cut) reader_.pass_until({}, [](std::string_view) {});
    return is_cut ? CallsFound::kBroken : CallsFound::kNone;
  }

 private:
  /// Returns whether it had its first tag.
  bool skip_open(const Block& block) {
    for (const std::string_view open : {block.open, block.other_open}) {
      if (open.empty() || !reader_.looks_ahead([&] { return reader_.skip_loosely(first_tag(open)); }))
        continue;
      return reader_.skip_parts(open);
    }
    reader_.skip_parts(block.open);
    return false;
  }

  /// After a call, a name alone is more likely the start of a sentence.
  bool read_named(bool may_start_with_name) {
    const bool has_prefix = reader_.skip_parts(dialect_.before_name);
    if (!is_marked_ && !has_prefix && !may_start_with_name) return false;
    is_marked_ = is_marked_ && (has_prefix || dialect_.before_name.empty());
    reader_.skip_spaces();
    std::string name = reader_.read_until(kEndsOfToolNames);
    if (const size_t colon = name.find_last_not_of("0123456789");
        dialect_.numbers_calls && colon != std::string::npos && name[colon] == ':')
      name.erase(colon);
    if (!may_call(name) || !(reader_.skip_loosely(dialect_.after_name) || skip_to_arguments(name)))
      return false;
    if (dialect_.calls == Dialect::Calls::kNamed) return read_arguments(name);
    if (const Block& block = dialect_.json_arguments;
        !block.open.empty() && reader_.skip_loosely(block.open)) {
      const std::optional<std::string> arguments = read_whole_value();
      return arguments && reader_.skip_loosely(block.close) && add_whole_call(name, *arguments);
    }
    return copy_tagged_arguments(reader_, shape_, name, [&](std::string_view json) {
      if (!has_begun_) begin(name);
      add(json);
    });
  }

  /// Where the text after a declared tool's name is not quite the dialect's.
  bool skip_to_arguments(const std::string& name) {
    constexpr size_t kMostBytes = 64;
    if (shape_.find_tool(name) == nullptr) return false;
    if (dialect_.calls == Dialect::Calls::kTagged) return true;
    reader_.skip_spaces();
    return is_marked_ && reader_.read_until("{\n").size() <= kMostBytes;
  }

  bool read_object() {
    std::string name;
    std::optional<std::string> early_arguments;
    if (!reader_.skip_loosely("{")) return false;
    do {
      const std::optional<std::string> key = read_whole_value();
      if (!key || !reader_.skip_loosely(":")) return false;
      const bool has_arguments = key == R"("arguments")" || key == R"("parameters")";
      if (has_arguments && !name.empty()) return read_arguments(name);
      // An answer in JSON must not wait until it is whole.
      if (!is_marked_ && !has_arguments && key != R"("name")" && key != R"("type")") return false;
      const std::optional<std::string> value = read_whole_value();
      if (!value) return false;
      if (has_arguments) early_arguments = value;
      if (key == R"("name")" && value->starts_with('"')) name = Json::parse(*value);
      is_meant_ = is_meant_ || may_call(name);
    } while (reader_.skip_loosely(","));
    return (is_marked_ || early_arguments) && reader_.skip_loosely("}") &&
           add_whole_call(name, early_arguments.value_or("{}"));
  }

  /// After the arguments. Where a brace came too early, further ones follow, which it passes on.
  bool skip_rest_of_object(const std::string& name, bool has_arguments) {
    if (dialect_.calls != Dialect::Calls::kObject) return false;
    const Tool* tool = shape_.find_tool(name);
    std::optional<std::string> key;
    std::optional<std::string> value;
    while (reader_.tries([&] {
      return reader_.skip_loosely(",") && (key = read_whole_value()) && key->starts_with('"') &&
             reader_.skip_loosely(":") && (value = read_whole_value());
    })) {
      if (tool == nullptr || !Parameter(tool->parameters, Json::parse(*key)).is_declared()) continue;
      add((std::exchange(has_arguments, true) ? "," : "") + *key + ":" + *value);
    }
    const bool is_closed = reader_.skip_loosely("}");
    reader_.skip_loosely("}");
    return is_closed;
  }

  /// A quote that the model failed to escape can make a brace in a string seem to be the last. So that is
  /// passed on only once the call is seen to end there.
  bool copy_arguments(const std::string& name) {
    begin(name);
    size_t pieces = 0;
    bool holds_brace = false;
    const bool is_whole = copy_value(reader_, dialect_.arguments, [&](std::string_view json) {
      ++pieces;
      if (std::exchange(holds_brace, json == "}")) add("}");
      if (!holds_brace) add(json);
    });
    const auto ends_here = [&] {
      while (reader_.skip(" ")) {
      }
      return std::string_view("\r\n<`;]}").find(reader_.peek().value_or('\n')) != std::string_view::npos;
    };
    const bool is_sure =
        is_whole && (skip_rest_of_object(name, pieces > 2) || reader_.looks_ahead(ends_here));
    if (holds_brace && is_whole == is_sure) add("}");
    return is_sure;
  }

  std::optional<std::string> read_whole_value() {
    std::string json;
    if (!copy_value(reader_, kJsonNotation, [&](std::string_view text) { json += text; }))
      return std::nullopt;
    return json;
  }

  bool read_arguments(const std::string& name) {
    reader_.skip_spaces();
    if (reader_.is_at("\"") || reader_.is_at("null")) {
      if (!add_whole_call(name, read_whole_value().value_or(""))) return false;
      skip_rest_of_object("", false);
      return true;
    }
    if (!may_call(name)) return false;
    if (reader_.is_at("{")) return copy_arguments(name);
    const bool has_none =
        is_marked_ && reader_.looks_ahead([&] { return reader_.skip_parts(dialect_.call.close); });
    return has_none && add_whole_call(name, "{}");
  }

  /// Some models put the arguments' JSON in a string, as OpenAI's API does.
  bool add_whole_call(const std::string& name, std::string arguments) {
    if (arguments == "null") arguments = "{}";
    if (arguments.starts_with('"')) arguments = trimmed(Json::parse(arguments).get<std::string>());
    if (!may_call(name) || !arguments.starts_with('{') || !Json::accept(arguments)) return false;
    begin(name);
    add(arguments);
    return true;
  }

  [[nodiscard]] bool may_call(const std::string& name) const {
    return !name.empty() && (is_marked_ || shape_.find_tool(name) != nullptr);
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
  bool is_marked_ = false;
  bool is_meant_ = false;  ///< As a call, as far as it has been read.
  bool has_begun_ = false;
};

}  // namespace

CallsFound parse_calls(Reader& reader, const AnswerShape& shape, DeltaSink sink) {
  return CallParser(reader, shape, sink).parse();
}

CallsFound parse_arguments(Reader& reader, const AnswerShape& shape, const std::string& tool,
                           DeltaSink sink) {
  return CallParser(reader, shape, sink).parse_arguments(tool);
}

bool may_end_in_calls(std::string_view text, const AnswerShape& shape) {
  const auto no_more = [](WrittenText& written) {
    written.is_cut = true;
    return false;
  };
  Reader reader(no_more, text, {});
  for (const std::string_view opener : shape.dialect->call_starts()) {
    for (size_t at = text.size(); (at = text.substr(0, at).rfind(opener)) != std::string_view::npos;) {
      reader.go_to(at);
      parse_calls(reader, shape, [](DeltaKind, std::string_view) {});
      if (reader.cuts_met() != 0) return true;
    }
  }
  return false;
}

}  // namespace numoe::coordinator
