#include "coordinator/grammar/layout.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace numoe::coordinator {

Grammar::Id Layout::word(std::string_view json) {
  if (notation_.escapes) return grammar_.literal(json);
  // Templates print a call's earlier values as Python does, and models copy that.
  const std::string_view python = json == "null" ? "None" : json == "true" ? "True" : "False";
  return unquoted(grammar_.choice({grammar_.literal(json), grammar_.literal(python)}));
}

Grammar::Id Layout::string(Id text) {
  if (notation_.quote.empty()) return text;
  const Id quote = grammar_.tag(notation_.quote);
  return grammar_.sequence(
      {quote, notation_.escapes ? text : grammar_.both(text, grammar_.without_tag(notation_.quote)), quote});
}

Grammar::Id Layout::unquoted(Id value) {
  if (!notation_.quote.empty()) return value;
  // This space counts as no gap, since a newline here may be the frame of the value.
  const Id space = grammar_.repeat(grammar_.choice({grammar_.literal(" "), grammar_.literal("\n")}), 0, 2);
  return grammar_.sequence({space, value, space});
}

Grammar::Id Layout::key(const std::string& name) {
  std::vector<Id> spellings;
  if (name.find_first_of(notation_.never_in_key) == std::string::npos)
    spellings.push_back(speller_.text(name));
  if (may_quote_keys() && name.find(notation_.quote) == std::string::npos) {
    const Id quote = grammar_.tag(notation_.quote);
    spellings.push_back(grammar_.sequence({quote, speller_.text(name), quote}));
  }
  if (spellings.empty())
    throw Error("this model has no way to write the name of the property '{:.100}'; rename it", name);
  return grammar_.choice(spellings);
}

Grammar::Id Layout::key(Id wanted, Id unwanted) {
  const Id name = grammar_.except(wanted, unwanted);
  if (notation_.escapes && !notation_.before_key.empty()) return name;
  // White space around such a key is not part of it.
  const Characters ends = Characters::among(notation_.never_in_key)
                              .with(Characters::among(trimmed(notation_.after_key).substr(0, 1)))
                              .with({{0, 0x1F}});
  const Id edge = speller_.one_of(ends.with(Characters::just(' ')).others());
  const Id more = grammar_.sequence({grammar_.repeat(grammar_.literal(" ")), edge});
  const Id bare = grammar_.both(name, grammar_.sequence({edge, grammar_.repeat(more)}));
  return may_quote_keys() ? grammar_.choice({bare, string(name)}) : bare;
}

/// Without the white space around it, and with a gap between two tags or before a colon.
Grammar::Id Layout::mark(std::string_view text) {
  text = trimmed(text);
  if (const size_t at = text.find(kLabel); at != std::string_view::npos) {
    std::vector<Id> labels;
    for (const std::string_view label : notation_.labels) labels.push_back(grammar_.literal(label));
    return grammar_.sequence({grammar_.tag(text.substr(0, at)), grammar_.choice(labels),
                              grammar_.tag(text.substr(at + kLabel.size()))});
  }
  // A newline would cut off a key that has nothing else to end it.
  if (text == ":")
    return grammar_.sequence({grammar_.optional(grammar_.literal(" ")), grammar_.literal(":")});
  if (text.ends_with(':'))
    return grammar_.sequence({mark(text.substr(0, text.size() - 1)), grammar_.gap(), grammar_.literal(":")});
  const size_t tag_end = std::min(text.find('>'), text.size() - 1) + 1;
  const std::string_view rest = text.substr(std::min(tag_end, text.size()));
  if (!trimmed(rest).starts_with('<')) return grammar_.tag(text);
  return grammar_.sequence({grammar_.tag(text.substr(0, tag_end)), grammar_.gap(), mark(rest)});
}

/// Of a value without quotes. A newline that frames it may be left out, unless the value's own would then be
/// taken for the frame.
Grammar::Id Layout::framed(Id value) {
  const Id newline = grammar_.literal("\n");
  const Id other = grammar_.byte(~ByteSet().set('\n'));
  const Id anything = grammar_.repeat(grammar_.byte(~ByteSet()));
  if (notation_.after_key.ends_with('\n')) {
    const Id unframed = grammar_.both(value, grammar_.optional(grammar_.sequence({other, anything})));
    value = grammar_.choice({grammar_.sequence({newline, value}), unframed});
  }
  if (!notation_.after_value.starts_with('\n')) return value;
  const Id unframed = grammar_.both(value, grammar_.optional(grammar_.sequence({anything, other})));
  return grammar_.choice({grammar_.sequence({value, newline}), unframed});
}

/// Any text in which a value would end.
Grammar::Id Layout::past_end_of_value() {
  const Id anything = grammar_.repeat(grammar_.byte(~ByteSet()));
  const Id spaces = grammar_.repeat(grammar_.byte(ByteSet().set(' ').set('\t').set('\r').set('\n')));
  const Id end = grammar_.tag(trimmed(notation_.close.empty() ? notation_.after_close : notation_.close));
  return grammar_.sequence({anything, grammar_.tag(trimmed(notation_.after_value)), spaces,
                            grammar_.choice({grammar_.tag(notation_.before_key), end}), anything});
}

Grammar::Id Layout::member(Id key, Id value) {
  if (!notation_.after_close.empty()) value = grammar_.except(value, past_end_of_value());
  const bool has_quotes = !(notation_.inner != nullptr ? *notation_.inner : notation_).quote.empty();
  const Id gap = grammar_.gap();
  const Id end = grammar_.sequence({mark(notation_.after_value), gap});
  const Id spaced =
      grammar_.sequence({gap, value, notation_.after_value.empty() ? grammar_.literal("") : gap});
  return grammar_.sequence({grammar_.tag(notation_.before_key), key, mark(notation_.after_key),
                            has_quotes ? spaced : framed(value), end});
}

Grammar::Id Layout::separator() { return grammar_.sequence({mark(notation_.separator), grammar_.gap()}); }

Grammar::Id Layout::object(Id members) {
  const bool ends_in_space = !notation_.close.ends_with(trimmed(notation_.close));
  return grammar_.sequence({mark(notation_.open), grammar_.gap(), members, mark(notation_.close),
                            ends_in_space ? grammar_.gap() : grammar_.literal("")});
}

Grammar::Id Layout::array(Id items) {
  return grammar_.sequence({grammar_.literal("["), grammar_.gap(), items, grammar_.literal("]")});
}

}  // namespace numoe::coordinator
