#include "coordinator/chat/values.h"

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
    const auto pass = [&](std::string_view text) { json_(json_escaped(text)); };
    while (true) {
      const std::string_view end = reader_.pass_until({notation_.quote, notation_.escapes ? "\\" : ""}, pass);
      if (end.empty()) return false;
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
    reader_.go_back_to(start);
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

bool copy_tagged_value(Reader& reader, const Notation& notation, const Parameter& parameter,
                       Reader::Sink json) {
  // A newline may frame the value on each side.
  if (notation.after_key.ends_with('\n')) reader.skip("\n");
  const std::string_view end = notation.after_value.substr(0, notation.after_value.rfind('>') + 1);
  const auto pass_value = [&](Reader::Sink sink) {
    return !reader.pass_until({end, notation.never_in_value}, sink).empty();
  };

  if (parameter.is_surely_string(reader.peek().value_or(' '))) {
    json("\"");
    if (!pass_value([&](std::string_view text) { json(json_escaped(text)); })) return false;
    json("\"");
    return true;
  }
  const size_t start = reader.position();
  std::string raw;
  if (!pass_value([&](std::string_view text) { raw += text; })) {
    reader.go_back_to(start);
    return false;
  }
  json(parameter.to_json(raw));
  return true;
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

}  // namespace numoe::coordinator
