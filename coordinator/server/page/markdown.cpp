#include <md4c.h>

#include "coordinator/server/http/field.h"
#include "coordinator/server/page/page.h"

namespace numoe::coordinator {
namespace {

constexpr size_t kMostMarkdownBytes = kMiB;
/// References and tables can make far more than their text.
constexpr size_t kMostListBytes = 8 * kMiB;

std::string text_of_attribute(const MD_ATTRIBUTE& attribute) { return {attribute.text, attribute.size}; }

Json describe_block(MD_BLOCKTYPE type, const void* detail) {
  constexpr std::array kAlignments{"", "left", "center", "right"};
  switch (type) {
    case MD_BLOCK_QUOTE:
      return {{"tag", "blockquote"}};
    case MD_BLOCK_UL:
      return {{"tag", "ul"}};
    case MD_BLOCK_OL:
      return {{"tag", "ol"}, {"start", static_cast<const MD_BLOCK_OL_DETAIL*>(detail)->start}};
    case MD_BLOCK_LI:
      return {{"tag", "li"}};
    case MD_BLOCK_HR:
      return {{"tag", "hr"}};
    case MD_BLOCK_H:
      return {{"tag", fmt::format("h{}", static_cast<const MD_BLOCK_H_DETAIL*>(detail)->level)}};
    case MD_BLOCK_CODE:
      return {{"tag", "pre"},
              {"language", text_of_attribute(static_cast<const MD_BLOCK_CODE_DETAIL*>(detail)->lang)}};
    case MD_BLOCK_P:
      return {{"tag", "p"}};
    case MD_BLOCK_TABLE:
      return {{"tag", "table"}};
    case MD_BLOCK_THEAD:
    case MD_BLOCK_TBODY:
      return {{"tag", type == MD_BLOCK_THEAD ? "thead" : "tbody"}};
    case MD_BLOCK_TR:
      return {{"tag", "tr"}};
    case MD_BLOCK_TH:
    case MD_BLOCK_TD:
      return {{"tag", type == MD_BLOCK_TH ? "th" : "td"},
              {"align", kAlignments[static_cast<const MD_BLOCK_TD_DETAIL*>(detail)->align]}};
    default:
      return {{"tag", "div"}};
  }
}

Json describe_span(MD_SPANTYPE type, const void* detail) {
  switch (type) {
    case MD_SPAN_EM:
      return {{"tag", "em"}};
    case MD_SPAN_STRONG:
      return {{"tag", "strong"}};
    case MD_SPAN_CODE:
      return {{"tag", "code"}};
    case MD_SPAN_DEL:
      return {{"tag", "del"}};
    case MD_SPAN_A:
      return {{"tag", "a"}, {"href", text_of_attribute(static_cast<const MD_SPAN_A_DETAIL*>(detail)->href)}};
    // To fetch an image would tell its host what the model has put into the address.
    case MD_SPAN_IMG:
      return {{"tag", "a"}, {"href", text_of_attribute(static_cast<const MD_SPAN_IMG_DETAIL*>(detail)->src)}};
    default:
      return {{"tag", "span"}};
  }
}

/// Returns what makes the parser go on, or stop.
int append_item(void* list, const Json& item) {
  std::string& text = *static_cast<std::string*>(list);
  text.append(to_text(item)).push_back(',');
  return text.size() > kMostListBytes ? -1 : 0;
}

int append_text(MD_TEXTTYPE type, const MD_CHAR* start, MD_SIZE size, void* list) {
  const std::string text(start, size);
  if (type == MD_TEXT_ENTITY) return append_item(list, {{"entity", text}});
  return append_item(list, type == MD_TEXT_NULLCHAR ? "\uFFFD" : text);
}

}  // namespace

void serve_markdown(HttpTransaction& http) {
  const Json body = http.read_json();
  const Field field = Field(body)["text"];
  const std::string& text = field.text();
  if (text.size() > kMostMarkdownBytes)
    field.expected(fmt::format("at most {}", format_bytes(kMostMarkdownBytes)));
  MD_PARSER parser{};
  parser.flags = MD_FLAG_NOHTML | MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_PERMISSIVEURLAUTOLINKS;
  parser.enter_block = [](MD_BLOCKTYPE type, void* detail, void* list) {
    return append_item(list, describe_block(type, detail));
  };
  parser.enter_span = [](MD_SPANTYPE type, void* detail, void* list) {
    return append_item(list, describe_span(type, detail));
  };
  parser.leave_block = [](MD_BLOCKTYPE /*type*/, void* /*detail*/, void* list) {
    return append_item(list, nullptr);
  };
  parser.leave_span = [](MD_SPANTYPE /*type*/, void* /*detail*/, void* list) {
    return append_item(list, nullptr);
  };
  parser.text = append_text;
  std::string list = "[";
  if (md_parse(text.data(), static_cast<MD_SIZE>(text.size()), &parser, &list) != 0)
    field.reject("makes too much as Markdown; show it as plain text");
  list.back() = ']';
  http.add_to_reply(list);
  http.end_reply();
}

}  // namespace numoe::coordinator
