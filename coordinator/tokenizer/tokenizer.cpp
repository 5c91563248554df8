#include "coordinator/tokenizer/tokenizer.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

/// A file's keys do not name all that ends a turn: GLM, for one, ends its own by starting the next role's.
constexpr std::array kStopSpellings{// Llama, Granite, Qwen and GLM
                                    "</s>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>",
                                    "<|im_end|>", "<|user|>", "<|observation|>",
                                    // Gemma, DeepSeek and Kimi
                                    "<eos>", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>", "[EOS]",
                                    "[EOT]"};

std::unique_ptr<Scheme> make_scheme(const gguf::Metadata& metadata, TokenTable& table) {
  const auto& model = metadata.get<std::string>("tokenizer.ggml.model");
  if (model == "gpt2") return make_byte_pairs(metadata, table);
  if (model == "llama") return make_sentence_piece(metadata, table);
  if (model == "gemma4") return make_gemma(metadata, table);
  metadata.reject("tokenizer.ggml.model",
                  fmt::format("is '{}', and numoe knows only gpt2, llama and gemma4", model));
}

}  // namespace

Tokenizer::Tokenizer(const gguf::Metadata& metadata)
    : table_(metadata), scheme_(make_scheme(metadata, table_)) {
  for (Token token = 0; token < table_.size(); ++token) {
    const std::string& spelling = table_.spelling(token);
    if (is_special(token) && !spelling.empty()) {
      // Half a character would leave the splitters with text that is not UTF-8.
      require_utf8(spelling, fmt::format("the model's special token {}", token));
      special_first_bytes_.set(static_cast<unsigned char>(spelling.front()));
      special_lengths_.insert(spelling.size());
    }
    texts_.push_back(is_special(token)                          ? spelling
                     : table_.type(token) == TokenType::kUnused ? ""
                                                                : scheme_->decode(token));
  }
  if (scheme_->adds_bos(metadata)) {
    added_bos_ = token_in_key(metadata, "bos");
    if (!added_bos_) added_bos_ = table_.find("<bos>");
    if (!added_bos_) added_bos_ = table_.find("<s>");
  }
  find_stop_tokens(metadata);
}

bool Tokenizer::is_control(Token token) const {
  return table_.type(token) == TokenType::kControl || table_.type(token) == TokenType::kUnknown;
}

std::optional<Token> Tokenizer::token_in_key(const gguf::Metadata& metadata, const std::string& role) const {
  const auto token = metadata.get_or<int64_t>("tokenizer.ggml." + role + "_token_id", -1);
  return token >= 0 && token < table_.size() ? std::optional(static_cast<Token>(token)) : std::nullopt;
}

void Tokenizer::find_stop_tokens(const gguf::Metadata& metadata) {
  for (const char* role : {"eos", "eot", "eom"}) {
    if (const auto token = token_in_key(metadata, role)) stop_tokens_.push_back(*token);
  }
  for (const char* spelling : kStopSpellings) {
    if (const auto token = table_.find(spelling); token && is_special(*token)) stop_tokens_.push_back(*token);
  }
}

std::optional<Token> Tokenizer::special_at_start(std::string_view text, bool parse_control) const {
  if (!special_first_bytes_[static_cast<unsigned char>(text.front())]) return std::nullopt;
  for (const size_t length : special_lengths_) {
    const std::optional<Token> token = table_.find(text.substr(0, length));
    if (token && is_special(*token) && (parse_control || !is_control(*token))) return token;
  }
  return std::nullopt;
}

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  require_utf8(text, "the text");
  std::vector<Token> tokens;
  size_t plain_bytes = 0;
  while (plain_bytes < text.size()) {
    const std::optional<Token> special = special_at_start(text.substr(plain_bytes), options.parse_control);
    if (!special) {
      plain_bytes += first_character(text.substr(plain_bytes)).size();
      continue;
    }
    if (plain_bytes != 0) scheme_->encode(text.substr(0, plain_bytes), tokens);
    tokens.push_back(*special);
    text.remove_prefix(std::exchange(plain_bytes, 0) + table_.spelling(*special).size());
  }
  if (!text.empty()) scheme_->encode(text, tokens);
  if (options.add_bos && added_bos_ && (tokens.empty() || tokens.front() != *added_bos_))
    tokens.insert(tokens.begin(), *added_bos_);
  return tokens;
}

}  // namespace numoe::coordinator
