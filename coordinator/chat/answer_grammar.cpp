#include "coordinator/chat/answer_grammar.h"

#include "base/error.h"
#include "base/text.h"
#include "coordinator/grammar/schema_grammar.h"

namespace numoe::coordinator {
namespace {

class AnswerGrammar {
 public:
  using Id = Grammar::Id;
  using Calls = AnswerRules::Calls;

  AnswerGrammar(Grammar& grammar, const AnswerShape& shape, const AnswerRules& rules)
      : grammar_(grammar), shape_(shape), dialect_(*shape.dialect), rules_(rules) {}

  /// For a grammar that already has the content as its root.
  Id with_reasoning() {
    const Id content = grammar_.root;
    if (dialect_.frames_content())
      return grammar_.sequence({reasoning(), framed(content), marker(dialect_.end)});
    const Id newlines =
        grammar_.repeat(text("\n"), 0, shape_.start == AnswerShape::Start::kAfterReasoning ? 0 : 2);
    return grammar_.sequence({reasoning(), newlines, content});
  }

  Id whole() {
    std::vector<Id> endings;
    if (!shape_.tools.empty() && rules_.calls != Calls::kNone) endings.push_back(calls());
    const Id any_calls = grammar_.choice(endings);
    if (dialect_.frames_content()) return whole_in_frames(any_calls);
    if (!rules_.schema && rules_.calls != Calls::kRequired) {
      const Id free = grammar_.sequence({prose(), grammar_.optional(any_calls)});
      if (rules_.calls == Calls::kNone) return free;
      return grammar_.choice({free, grammar_.sequence({reasoning(), free}), any_calls});
    }
    if (rules_.schema && rules_.calls != Calls::kRequired)
      endings.push_back(add_schema(grammar_, *rules_.schema, effort_));
    std::vector answers{grammar_.sequence({reasoning(), gap(), grammar_.choice(endings)})};
    // Some models call without closing their reasoning.
    if (shape_.start == AnswerShape::Start::kInReasoning)
      answers.push_back(grammar_.sequence({grammar_.both(thought(), without_calls()), any_calls}));
    return grammar_.choice(answers);
  }

 private:
  Id text(std::string_view literal) { return grammar_.literal(literal); }
  Id gap() { return grammar_.gap(); }

  Id framed(Id content) {
    const bool is_open = shape_.start == AnswerShape::Start::kAfterReasoning;
    return grammar_.sequence(
        {marker(is_open ? "" : dialect_.content.open), content, marker(dialect_.content.close)});
  }

  Id whole_in_frames(Id any_calls) {
    const Id free =
        dialect_.has_headers()
            ? without_tags({dialect_.content.open, dialect_.reasoning.close, dialect_.next_message})
            : without_tags({dialect_.content.close, dialect_.section.open, dialect_.before_name});
    const bool may_speak = !rules_.schema && rules_.calls != Calls::kRequired;
    std::vector answers{dialect_.has_headers()
                            ? any_calls
                            : grammar_.sequence({framed(may_speak ? free : text("")), any_calls})};
    if (rules_.calls != Calls::kRequired)
      answers.push_back(framed(
          rules_.schema ? grammar_.sequence({gap(), add_schema(grammar_, *rules_.schema, effort_)}) : free));
    const Id before = dialect_.has_headers() && may_speak ? grammar_.optional(commentary(free)) : text("");
    return grammar_.sequence({reasoning(), before, grammar_.choice(answers), marker(dialect_.end)});
  }

  /// A message that tells the user what comes next.
  Id commentary(Id words) {
    return grammar_.sequence({marker("<|channel|>commentary<|message|>"), words,
                              marker(dialect_.reasoning.close), marker(dialect_.next_message)});
  }

  /// Any text without the first tag of any of these.
  Id without_tags(std::initializer_list<std::string_view> markers) {
    Id free = grammar_.without_tag(first_tag(*markers.begin()));
    for (const std::string_view other : std::span(markers).subspan(1))
      free = grammar_.both(free, grammar_.without_tag(first_tag(other)));
    return free;
  }

  Id number() { return grammar_.repeat(grammar_.byte('0', '9'), 1, 6); }

  /// With any gap before each of its parts.
  Id marker(std::string_view spelling) {
    std::vector<Id> parts;
    for (const std::string_view part : parts_of_marker(spelling))
      parts.insert(parts.end(), {gap(), part == kLabel ? number() : grammar_.tag(part)});
    return grammar_.sequence(parts);
  }

  Id within(const Block& block, Id inside) {
    const Id open = marker(block.open);
    return grammar_.sequence(
        {block.other_open.empty() ? open : grammar_.choice({open, marker(block.other_open)}), inside,
         marker(block.close)});
  }

  Id without_calls() {
    const std::vector<std::string_view> openers = dialect_.call_starts();
    // A model that may not call at all would else spell the marker, and write its call as text.
    const auto without = [&](std::string_view opener) {
      return rules_.calls == Calls::kNone ? grammar_.without(opener) : grammar_.without_tag(opener);
    };
    Id free = without(openers[0]);
    for (const std::string_view opener : std::span(openers).subspan(1))
      free = grammar_.both(free, without(opener));
    return free;
  }

  Id prose() {
    if (!dialect_.has_bare_calls() || rules_.calls == Calls::kNone) return without_calls();
    return grammar_.both(without_calls(), grammar_.without(trimmed(kBareCallStart)));
  }

  Id thought() { return grammar_.without_tag(trimmed(dialect_.reasoning.close)); }

  Id reasoning() {
    const Id rest = grammar_.sequence(
        {thought(), grammar_.tag(trimmed(dialect_.reasoning.close)), marker(dialect_.next_message)});
    if (shape_.start == AnswerShape::Start::kInReasoning) return rest;
    if (shape_.start != AnswerShape::Start::kFresh) return grammar_.sequence({});
    return grammar_.optional(grammar_.sequence({marker(dialect_.reasoning.open), rest}));
  }

  Id calls() {
    std::vector<Id> choices;
    for (const Tool& tool : shape_.tools) {
      if (rules_.allowed_tools.empty() || std::ranges::count(rules_.allowed_tools, tool.name) != 0)
        choices.push_back(call(tool));
    }
    const Id any = within(dialect_.call,
                          grammar_.sequence({marker(dialect_.before_name), gap(), grammar_.choice(choices)}));
    const uint32_t more = rules_.allows_several_calls && !dialect_.has_headers() ? Grammar::kUnbounded : 0;
    const Id others = grammar_.repeat(grammar_.sequence({marker(dialect_.separator), any}), 0, more);
    return grammar_.sequence({within(dialect_.section, grammar_.sequence({any, others})), gap()});
  }

  Id call(const Tool& tool) {
    if (dialect_.calls == Dialect::Calls::kObject) return call_object(tool);
    const Id index = dialect_.numbers_calls ? grammar_.sequence({text(":"), number()}) : text("");
    return grammar_.sequence({text(tool.name), index, marker(dialect_.after_name), gap(), arguments(tool)});
  }

  Id call_object(const Tool& tool) {
    const auto pair = [&](Id key, Id value) {
      return grammar_.sequence({gap(), key, text(":"), gap(), value});
    };
    const Id name = pair(text(R"("name")"), text(to_text(tool.name)));
    const Id values =
        pair(grammar_.choice({text(R"("arguments")"), text(R"("parameters")")}), arguments(tool));
    const Id both = grammar_.choice(
        {grammar_.sequence({name, text(","), values}), grammar_.sequence({values, text(","), name})});
    return grammar_.sequence({text("{"), both, gap(), text("}")});
  }

  /// They must not go on with the name, which would make it another tool's.
  Id free_arguments() {
    ByteSet ends;
    for (const char byte : kEndsOfToolNames) ends.set(static_cast<uint8_t>(byte));
    const Id apart = grammar_.sequence({grammar_.byte(ends), grammar_.repeat(grammar_.byte(~ByteSet()))});
    const Id inside = grammar_.both(grammar_.without_tag(first_tag(dialect_.call.close)), without_calls());
    return grammar_.optional(grammar_.both(apart, inside));
  }

  Id arguments(const Tool& tool) {
    const bool is_enforced = tool.is_strict || rules_.calls == Calls::kRequired;
    if (!is_enforced && !dialect_.arguments.escapes) return free_arguments();
    Json schema = is_enforced && tool.parameters.is_object() ? tool.parameters : Json::object();
    schema["type"] = "object";
    if (is_enforced && tool.parameters.empty()) schema["additionalProperties"] = false;
    try {
      return add_schema(grammar_, schema, effort_, dialect_.arguments);
    } catch (const Error& error) {
      throw Error("in the parameters of the tool '{}', {}", tool.name, error.what());
    }
  }

  Grammar& grammar_;
  const AnswerShape& shape_;
  const Dialect& dialect_;
  const AnswerRules& rules_;
  SchemaEffort effort_;
};

}  // namespace

std::shared_ptr<const Grammar> answer_grammar(const AnswerShape& shape, const AnswerRules& rules,
                                              const MarkerTokens& markers) {
  if (rules.calls == AnswerRules::Calls::kRequired && shape.tools.empty())
    throw Error("tool_choice demands a call, but there are no tools; list some in 'tools'");
  for (const std::string& name : rules.allowed_tools) {
    if (shape.find_tool(name) == nullptr)
      throw Error("tool_choice names '{}', which is not in 'tools'; name one that is", name);
  }
  const bool limits_calls = rules.calls != AnswerRules::Calls::kAuto || !rules.allowed_tools.empty() ||
                            std::ranges::any_of(shape.tools, &Tool::is_strict);
  if (rules.grammar && (rules.schema || (!shape.tools.empty() && rules.calls != AnswerRules::Calls::kNone)))
    throw Error(
        R"(a GBNF grammar leaves no room for a schema or for calls; leave those out, or send "grammar": "")");
  if (!rules.grammar && !rules.schema && (shape.tools.empty() || !limits_calls)) return nullptr;
  const auto grammar =
      rules.grammar ? std::make_shared<Grammar>(*rules.grammar) : std::make_shared<Grammar>();
  grammar->markers = markers;
  AnswerGrammar builder(*grammar, shape, rules);
  grammar->root = rules.grammar ? builder.with_reasoning() : builder.whole();
  return grammar;
}

}  // namespace numoe::coordinator
