#include "coordinator/tokenizer/tokenizer.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "base/text.h"
#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

/// A file's keys do not name all that ends a turn: GLM, for one, ends its own by starting the next role's.
constexpr std::array kStopSpellings{// Llama, Granite, Qwen and GLM
                                    "</s>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|endoftext|>",
                                    "<|im_end|>", "<|user|>", "<|observation|>",
                                    // Gemma, DeepSeek and Kimi
                                    "<eos>", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>", "[EOS]",
                                    "[EOT]", "<|end_of_msg|>",
                                    // MiniMax and gpt-oss
                                    "[e~[", "<|return|>", "<|call|>"};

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
  std::vector<std::string_view> specials;
  std::vector<std::string_view> user_defined;
  for (Token token = 0; token < table_.size(); ++token) {
    const std::string& spelling = table_.spelling(token);
    if (is_special(token) && table_.find(spelling) == token) {
      // Half a character would leave the splitters with text that is not UTF-8.
      require_utf8(spelling, fmt::format("the model's special token {}", token));
      specials.push_back(spelling);
      if (!is_control(token)) user_defined.push_back(spelling);
    }
    texts_.push_back(is_special(token)                          ? spelling
                     : table_.type(token) == TokenType::kUnused ? ""
                                                                : scheme_->decode(token));
  }
  specials_ = Spellings(std::move(specials));
  user_defined_ = Spellings(std::move(user_defined));
  if (scheme_->adds_bos(metadata)) {
    added_bos_ = token_in_key(metadata, "bos");
    if (!added_bos_) added_bos_ = table_.find("<bos>");
    if (!added_bos_) added_bos_ = table_.find("<s>");
  }
  find_stop_tokens(metadata);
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

// Cutting a text adds only a few tokens, so twice the context leaves no doubt.
void Tokenizer::refuse_hopeless(std::string_view text, std::string_view guard, size_t context) const {
  constexpr size_t kSliceBytes = 1 << 20;
  size_t tokens = 0;
  // No text has more tokens than bytes, give or take a mark for a space.
  for (size_t done = 0; text.size() - done > kSliceBytes && tokens + text.size() - done > 2 * context;) {
    std::string_view slice = text.substr(done, kSliceBytes);
    slice.remove_suffix(unfinished_bytes(slice));
    tokens += encode(slice, {.add_bos = false, .guard = guard}).size();
    done += slice.size();
    if (tokens > 2 * context + 64) throw PromptTooLong(tokens * text.size() / done, context);
  }
}

std::vector<Token> Tokenizer::encode(std::string_view text, EncodeOptions options) const {
  require_utf8(text, "the text");
  if (options.context) refuse_hopeless(text, options.guard, *options.context);
  std::vector<Token> tokens;
  const auto encode_plain = [&](std::string_view plain) {
    std::string unguarded;
    if (!options.guard.empty()) plain = unguarded = replace_all(plain, options.guard, "");
    if (!plain.empty()) scheme_->encode(plain, tokens);
  };
  const Spellings& specials = options.parse_control ? specials_ : user_defined_;
  for (size_t plain_bytes = 0; plain_bytes < text.size();) {
    const std::string_view rest = text.substr(plain_bytes);
    if (!options.guard.empty() && rest.starts_with(options.guard)) {
      plain_bytes += options.guard.size();
    } else if (const size_t length = specials.match(rest).length; length != 0) {
      encode_plain(text.substr(0, std::exchange(plain_bytes, 0)));
      tokens.push_back(table_.find(rest.substr(0, length)).value_or(0));
      text = rest.substr(length);
    } else {
      ++plain_bytes;
    }
  }
  encode_plain(text);
  if (options.add_bos && added_bos_ && (tokens.empty() || tokens.front() != *added_bos_))
    tokens.insert(tokens.begin(), *added_bos_);
  return tokens;
}

}  // namespace numoe::coordinator
