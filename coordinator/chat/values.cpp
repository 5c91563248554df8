#include "coordinator/chat/values.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "coordinator/grammar/automaton.h"
#include "coordinator/grammar/schema.h"
#include "coordinator/grammar/schema_grammar.h"

namespace numoe::coordinator {
namespace {

class ValueCopier {
 public:
  ValueCopier(Reader& reader, const Notation& notation, Reader::Sink json)
      : reader_(reader), notation_(notation), json_(json) {}

  bool value(size_t depth) {
    reader_.skip_spaces();
    if (depth == kMostJsonDepth / 2) return false;
    if (reader_.skip("{")) return items("{", "}", [&] { return key() && value(depth + 1); });
    if (reader_.skip("[")) return items("[", "]", [&] { return value(depth + 1); });
    if (reader_.skip(notation_.quote)) return string();
    const std::string word(from_python(reader_.read_until(",]} \t\r\n<")));
    if (!Json::accept(word)) return false;
    json_(word);
    return true;
  }

 private:
  bool items(std::string_view open, std::string_view close, FunctionRef<bool()> item) {
    json_(open);
    for (bool is_first = true; !reader_.skip_loosely(close); is_first = false) {
      if (!is_first && !reader_.skip_loosely(",")) return false;
      if (reader_.skip_loosely(close)) break;  // After a stray comma.
      if (!is_first) json_(",");
      if (!item()) return false;
    }
    json_(close);
    return true;
  }

  bool key() {
    reader_.skip_spaces();
    if (reader_.skip(notation_.quote)) {
      if (!string()) return false;
    } else {
      if (!notation_.before_key.empty()) return false;
      const std::string bare = reader_.read_until(notation_.never_in_key);
      if (bare.empty() || !reader_.is_at(":")) return false;
      json_(to_text(trimmed(bare)));
    }
    if (!reader_.skip_loosely(":")) return false;
    json_(":");
    return true;
  }

  bool string() {
    json_("\"");
    const std::array<std::string_view, 2> ends{notation_.quote, notation_.escapes ? "\\" : ""};
    const auto pass = [&](std::string_view text) { json_(json_escaped(text)); };
    while (true) {
      const std::string_view end = reader_.pass_until(ends, pass);
      if (end.empty()) return false;
      reader_.skip(end);
      if (end == notation_.quote) break;
      escape();
    }
    json_("\"");
    return true;
  }

  /// A backslash that starts none of JSON's escapes stands for itself.
  void escape() {
    constexpr size_t kLongest = std::string_view(R"(\ud83d\ude00)").size();
    const size_t start = reader_.position();
    for (std::string text = "\\"; text.size() < kLongest && reader_.peek();) {
      text += reader_.peek().value_or(' ');
      reader_.skip(text.substr(text.size() - 1));
      if (Json::accept('"' + text + '"')) {
        json_(text);
        return;
      }
      if (text[1] != 'u') break;
    }
    if (!reader_.peek()) return;  // The escape is cut short, and may go on in a later answer.
    reader_.go_to(start);
    json_("\\\\");
  }

  Reader& reader_;
  const Notation& notation_;
  Reader::Sink json_;
};

/// What closes all that is open at the end of a JSON text, and where it could be cut short instead.
std::pair<std::string, size_t> ways_to_end(std::string_view text) {
  std::string closers;
  size_t last_cut = 0;  // Before a comma, or after a bracket that is not the last byte.
  for (size_t i = 0; i < text.size(); ++i) {
    const char byte = text[i];
    if (closers.starts_with('"')) {
      if (byte == '\\') ++i;
      if (byte == '"') closers.erase(0, 1);
    } else if (const size_t kind = std::string_view("\"[{").find(byte); kind != std::string_view::npos) {
      if (closers.size() < kMostJsonDepth) closers.insert(0, 1, "\"]}"[kind]);
      if (byte != '"' && i + 1 < text.size()) last_cut = i + 1;
    } else if (closers.starts_with(byte)) {
      closers.erase(0, 1);
    } else if (byte == ',') {
      last_cut = i;
    }
  }
  return {closers, last_cut};
}

}  // namespace

std::string_view from_python(std::string_view word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

bool copy_value(Reader& reader, const Notation& notation, Reader::Sink json) {
  return ValueCopier(reader, notation, json).value(0);
}

Json salvage_object(std::string_view text) {
  constexpr size_t kMostTries = 4;
  for (size_t tries = 0; tries < kMostTries && !text.empty(); ++tries) {
    const auto [closers, last_cut] = ways_to_end(text);
    const std::optional<Json> whole = try_parse_json(std::string(text) + closers);
    if (whole && whole->is_object()) return *whole;
    text = text.substr(0, last_cut);
  }
  return Json::object();
}

std::pair<Json, bool> resume_object(const std::string& text) {
  for (const bool is_in_text : {false, true}) {
    std::optional<Json> object = try_parse_json(text + (is_in_text ? "\"}" : "}"));
    // A number may have had more digits.
    if (object && (is_in_text || std::isdigit(static_cast<unsigned char>(text.back())) == 0))
      return {std::move(*object), is_in_text};
  }
  Json object = salvage_object(text);
  // The last member is whole only if the text goes on behind it, to a key that has no value yet.
  const auto is_kept = [&](const char* end) {
    return try_parse_json(text + end).value_or(nullptr).size() > object.size();
  };
  if (!object.empty() && std::ranges::none_of(std::array{"0}", ":0}", "\":0}", "\"\":0}"}, is_kept))
    object.get_ref<Json::object_t&>().pop_back();
  return {std::move(object), false};
}

Parameter::Parameter(const Json& tool_schema, const std::string& key) : tool_schema_(tool_schema) {
  constexpr size_t kMostBranches = 256;
  const SchemaDocument document(tool_schema);
  std::vector<const Json*> branches{&tool_schema};
  for (size_t index = 0; index < std::min(branches.size(), kMostBranches); ++index) {
    const Json& branch = *branches[index];
    if (const Json& own = member(member(branch, "properties"), key); !own.is_null()) schemas_.push_back(&own);
    if (const Json* target = document.find(member(branch, "$ref"))) branches.push_back(target);
    for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
      for (const Json& part : member(branch, keyword)) branches.push_back(&part);
    }
  }
  is_declared_ = !schemas_.empty();
  if (schemas_.empty()) schemas_.push_back(&member(document.resolve(tool_schema), "additionalProperties"));
  for (const Json* schema : schemas_) types_ |= document.possible_types(*schema);
}

bool Parameter::is_surely_string(char first_byte) const {
  const auto types_if_in = [&](std::string_view bytes, unsigned types) {
    return bytes.find(first_byte) != std::string_view::npos ? types : 0;
  };
  const unsigned others = types_if_in(kSpaces, kAnyType) | types_if_in("nN", kNullType) |
                          types_if_in("tTfF", kBooleanType) | types_if_in("-0123456789", kNumberType) |
                          types_if_in("[", kArrayType) | types_if_in("{", kObjectType);
  return (types_ & (others | kStringType)) == kStringType;
}

std::string Parameter::to_json(const std::string& text, bool says_string) const {
  std::string as_string = to_text(text);
  std::string as_value(from_python(trimmed(text)));
  const Json value = Json::parse(as_value, nullptr, false);
  if (value.is_discarded()) return as_string;
  if ((types_ & kStringType) == 0) return as_value;
  if (says_string && takes(as_string)) return as_string;
  if (value.is_string() || (type_of(value) & types_) == 0) return as_string;
  if (types_ == kAnyType || value.is_structured() || !takes(as_string)) return as_value;
  // "None" is a string where the schema lists it, and null where any string would do.
  const bool is_listed = as_value != trimmed(text) && !takes(to_text(text + '.'));
  return is_listed || !takes(as_value) ? as_string : as_value;
}

bool Parameter::takes(const std::string& json) const {
  Json schema{{"$defs", member(tool_schema_, "$defs")}, {"definitions", member(tool_schema_, "definitions")}};
  for (const Json* own : schemas_) schema["anyOf"].push_back(own->is_null() ? Json(true) : *own);
  try {
    Grammar grammar;
    SchemaEffort effort;
    grammar.root = add_schema(grammar, schema, effort);
    Automaton automaton(grammar);
    return automaton.accepts(automaton.walk_once(automaton.start(), json));
  } catch (const Error&) {
    return true;  // For all that can be told.
  }
}

}  // namespace numoe::coordinator
