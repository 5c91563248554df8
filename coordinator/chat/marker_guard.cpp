#include "coordinator/chat/marker_guard.h"

#include <random>

#include "base/function_ref.h"
#include "base/text.h"
#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

bool is_word(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; });
}

/// The word between the brackets of a marker, unless the template itself looks for that word. Else empty.
std::string_view tag_word(std::string_view spelling, std::string_view chat_template) {
  if (!spelling.starts_with('<') || !spelling.ends_with('>')) return "";
  spelling.remove_prefix(spelling.starts_with("</") ? 2 : 1);
  spelling.remove_suffix(1);
  const auto is_in_template = [&](const std::string& text) {
    return chat_template.find(text) != std::string_view::npos;
  };
  const std::string word(spelling);
  return is_word(word) && !is_in_template("." + word) && !is_in_template("'" + word + "'") &&
                 !is_in_template('"' + word + '"')
             ? spelling
             : "";
}

void rewrite_texts(Json& value, FunctionRef<std::string(std::string_view)> rewrite) {
  if (value.is_string()) value = rewrite(value.get_ref<const std::string&>());
  if (value.is_array()) {
    for (Json& item : value) rewrite_texts(item, rewrite);
  }
  if (!value.is_object()) return;
  JsonMembers members;
  for (auto& [key, inner] : value.get_ref<Json::object_t&>()) {
    rewrite_texts(inner, rewrite);
    members.emplace_back(rewrite(key), std::move(inner));
  }
  value = object_of(std::move(members));
}

}  // namespace

MarkerGuard::MarkerGuard(const Tokenizer& tokenizer, const Dialect& dialect, std::string_view chat_template,
                         const Samples& samples) {
  std::vector<std::string_view> markers;
  std::vector<std::string_view> ends;
  std::vector<std::string_view> answer_markers;
  for (Token token = 0; token < tokenizer.size(); ++token) {
    if (!tokenizer.is_special(token)) continue;
    const std::string_view spelling = tokenizer.decode(token);
    const auto is_in = [&](std::string_view text) { return text.find(spelling) != std::string_view::npos; };
    const bool stops = std::ranges::count(tokenizer.stop_tokens(), token) != 0;
    // Other user-defined tokens are ordinary text, such as runs of spaces or HTML tags.
    const bool is_used = spelling.size() > 2 && spelling.find_first_of("<>[]") != std::string_view::npos &&
                         (dialect.uses(spelling) || is_in(chat_template) || is_in(samples.plain) ||
                          is_in(samples.with_result));
    if (!tokenizer.is_control(token) && !stops && !is_used) continue;
    markers.push_back(spelling);
    for (size_t start = 1; start < spelling.size(); ++start) ends.push_back(spelling.substr(start));
    if (const std::string_view word = tag_word(spelling, chat_template); !word.empty())
      tag_words_.insert(word);
    const bool marks_turn = is_in(samples.plain) || (is_in(samples.with_result) && !is_in(samples.with_call));
    // Where markers frame the content, the same tokens mark the turns.
    if (!stops && !dialect.frames_content() &&
        (dialect.uses(spelling) || (!tokenizer.is_control(token) && !marks_turn)))
      answer_markers.push_back(spelling);
  }
  markers_ = Spellings(std::move(markers));
  marker_ends_ = Spellings(std::move(ends));
  answer_markers_ = Spellings(std::move(answer_markers));
}

std::string MarkerGuard::new_guard() {
  constexpr size_t kDigits = 16;
  std::random_device random;
  // With a 9 only in front, no digits beside it can make it seem to start elsewhere.
  std::string guard = "9";
  std::generate_n(std::back_inserter(guard), kDigits - 1,
                  [&] { return static_cast<char>('0' + random() % 9); });
  return guard;
}

void MarkerGuard::protect(Json& value, std::string_view guard) const {
  rewrite_texts(value, [&, none = Spellings()](std::string_view text) { return guarded(text, guard, none); });
}

void MarkerGuard::protect_answer(Json& message, std::string_view guard) const {
  rewrite_texts(message, [&](std::string_view text) { return guarded(text, guard, answer_markers_); });
}

// Values too, so that a name in `required` still equals its key.
void MarkerGuard::protect_tools(Json& tools, std::string_view guard) const {
  rewrite_texts(tools, [&, none = Spellings()](std::string_view text) {
    return tag_words_.contains(text) ? std::string(text).append(guard) : guarded(text, guard, none);
  });
}

std::string MarkerGuard::guarded(std::string_view text, std::string_view guard,
                                 const Spellings& spared) const {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const size_t length = spared.match(text.substr(at)).length;
    if (length == 0 || markers_.match(text.substr(at)).length != length) {
      ++at;
      continue;
    }
    // Templates cut at these markers, and may join what is left.
    append_guarded(result, text.substr(0, at), guard);
    result += text.substr(at, length);
    text.remove_prefix(std::exchange(at, 0) + length);
  }
  append_guarded(result, text, guard);
  return result;
}

// Templates trim a text and set it beside others, so a part of a marker at either end counts too.
void MarkerGuard::append_guarded(std::string& result, std::string_view text, std::string_view guard) const {
  const std::string_view core = without_unicode_spaces(text);
  const auto begin = static_cast<size_t>(core.data() - text.data());
  size_t done = 0;
  const auto add_guard_at = [&](size_t at) {
    result.append(text.substr(done, at - done)).append(guard);
    done = at;
  };
  if (!core.empty() && could_go_on_a_marker(core)) add_guard_at(begin);
  for (size_t at = 0; at < text.size(); ++at) {
    const bool is_cut_short = at >= begin && at - begin < core.size() &&
                              markers_.match(core.substr(at - begin)).is_cut_short &&
                              !is_word(core.substr(at - begin));
    if (is_cut_short || markers_.match(text.substr(at)).length != 0)
      add_guard_at(std::max(done, at + first_character(text.substr(at)).size()));
  }
  result += text.substr(done);
}

// Templates compare roles, keys and types, and build `<|user|>` from a role.
bool MarkerGuard::could_go_on_a_marker(std::string_view text) const {
  const Spellings::Match match = marker_ends_.match(text);
  return !is_word(match.is_cut_short ? text : text.substr(0, match.length));
}

}  // namespace numoe::coordinator
