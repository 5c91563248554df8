#include "coordinator/tokenizer/tokenizer.h"

#include <utf8proc.h>

#include <cmath>
#include <deque>

#include "base/text.h"
#include "coordinator/tokenizer/pre_tokenizers.h"
#include "coordinator/tokenizer/unicode.h"
#include "tests/fuzz/target.h"

namespace numoe::fuzz {
namespace {

using coordinator::Token;
using coordinator::Tokenizer;

struct Vocabulary {
  std::vector<std::string> tokens;
  std::vector<int64_t> types;
  std::vector<double> scores;
  std::vector<std::string> merges;

  void add(std::string_view spelling, int64_t type = 1, double score = 0) {
    tokens.emplace_back(spelling);
    types.push_back(type);
    scores.push_back(score);
  }

  [[nodiscard]] gguf::Metadata keys(std::string_view model, std::string_view pre) const {
    gguf::Metadata metadata("fuzzed");
    metadata.insert("tokenizer.ggml.model", std::string(model));
    metadata.insert("tokenizer.ggml.pre", std::string(pre));
    metadata.insert("tokenizer.ggml.tokens", tokens);
    metadata.insert("tokenizer.ggml.token_type", types);
    metadata.insert("tokenizer.ggml.scores", scores);
    metadata.insert("tokenizer.ggml.merges", merges);
    metadata.insert("tokenizer.ggml.add_space_prefix", int64_t{0});
    return metadata;
  }
};

/// The lines are the model, the pre-tokenizer and a text; then merges, which start with M, and tokens, which
/// start with a digit for their type and another for their score.
void encode_with_any_vocabulary(std::string_view input) {
  const std::string_view model = take_field(input, '\n');
  const std::string_view pre = take_field(input, '\n');
  const std::string_view text = take_field(input, '\n');
  Vocabulary vocabulary;
  while (!input.empty()) {
    const std::string_view line = take_field(input, '\n');
    if (line.starts_with('M'))
      vocabulary.merges.emplace_back(line.substr(1));
    else if (line.size() >= 2)
      vocabulary.add(line.substr(2), line[0] - '0', line[1] == '?' ? NAN : static_cast<float>(line[1]));
  }
  const Tokenizer tokenizer(vocabulary.keys(model, pre));
  for (const Token token : tokenizer.encode(text)) require(token < tokenizer.size(), "every token exists");
}

Seeds vocabularies() {
  const std::string rest =
      "\n<s>ab aab é<tool>b\n20<unk>\n30<s>\n40<tool>\n11a\n12b\n13ab\n14aab\n15▁\n16▁a\n10Ġ\n60<0xC3>\n50x\n"
      "Ma b\nMa ab\nM▁ a";
  return {"gpt2\nqwen2" + rest, "gpt2\nglm4" + rest, "llama\n" + rest, "gemma4\n" + rest};
}

struct CompleteTokenizer {
  CompleteTokenizer(const gguf::Metadata& keys, bool is_composing, bool is_marking)
      : tokenizer(keys), composes(is_composing), marks_spaces(is_marking) {}

  Tokenizer tokenizer;
  bool composes;
  bool marks_spaces;
};

/// One of each kind, with a token for every byte.
const std::deque<CompleteTokenizer>& complete_tokenizers() {
  static const auto kAll = [] {
    Vocabulary bytes;
    Vocabulary characters;
    for (unsigned byte = 0; byte < 256; ++byte) {
      bytes.add(coordinator::byte_level_symbol(static_cast<unsigned char>(byte)));
      characters.add(fmt::format("<0x{:02X}>", byte), 6);
    }
    for (const char* spelling : {"▁", "a", "b"}) characters.add(spelling);
    for (Vocabulary* vocabulary : {&bytes, &characters}) {
      for (const char* spelling : {"ab", "aa", "aab"}) vocabulary->add(spelling);
      vocabulary->merges = {"a b", "a a", "a ab"};
    }
    std::deque<CompleteTokenizer> all;
    for (const coordinator::PreTokenizer& pre : coordinator::pre_tokenizers())
      all.emplace_back(bytes.keys("gpt2", pre.names.front()), pre.composes, false);
    for (const char* model : {"llama", "gemma4"}) all.emplace_back(characters.keys(model, ""), false, true);
    return all;
  }();
  return kAll;
}

std::string composed_by_library(std::string_view text) {
  utf8proc_uint8_t* composed = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(composed, std::free);
  return {composed, composed + length};
}

void encode_and_decode(std::string_view input) {
  const auto& [tokenizer, composes, marks_spaces] =
      complete_tokenizers()[take_choice(input, complete_tokenizers().size())];
  std::string decoded;
  for (const Token token : tokenizer.encode(input, {.add_bos = false})) decoded += tokenizer.decode(token);
  const std::string expected = composes       ? composed_by_library(input)
                               : marks_spaces ? replace_all(input, "▁", " ")
                                              : std::string(input);
  require(decoded == expected, "a text's tokens spell it");
}

Seeds texts() {
  Seeds seeds;
  for (size_t kind = 0; kind < complete_tokenizers().size(); ++kind) {
    seeds.push_back(with_choice(
        kind, "I'LL aab  12345\r\n\n\te\u0301\u0323 \u1100\u1161\u11A8 \u1F82\u0F73 渡り鳥 ▁(?) 🌊 "));
  }
  return seeds;
}

}  // namespace

const Target kVocabulary{"vocabulary", vocabularies, encode_with_any_vocabulary};
const Target kText{"text", texts, encode_and_decode};

}  // namespace numoe::fuzz
