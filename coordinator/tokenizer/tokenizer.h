#pragma once

#include <bitset>
#include <functional>
#include <set>
#include <span>

#include "coordinator/tokenizer/scheme.h"

namespace numoe::coordinator {

struct EncodeOptions {
  bool add_bos = true;        ///< If the model wants one and the text does not start with it.
  bool parse_control = true;  ///< Else a control token's spelling is ordinary text.
};

class Tokenizer {
 public:
  explicit Tokenizer(const gguf::Metadata& metadata);

  [[nodiscard]] size_t size() const { return table_.size(); }

  /// Throws an Error unless the text is UTF-8.
  [[nodiscard]] std::vector<Token> encode(std::string_view text, EncodeOptions options = {}) const;

  /// A token's bytes, which need not be whole characters.
  [[nodiscard]] const std::string& decode(Token token) const { return texts_[token]; }
  [[nodiscard]] bool is_control(Token token) const;

  /// The token that `encode` puts first, if any.
  [[nodiscard]] std::optional<Token> added_bos() const { return added_bos_; }
  /// The tokens that end a generation.
  [[nodiscard]] std::span<const Token> stop_tokens() const { return stop_tokens_; }
  /// The token that the file names for a role, such as "bos".
  [[nodiscard]] std::optional<Token> token_in_key(const gguf::Metadata& metadata,
                                                  const std::string& role) const;

 private:
  [[nodiscard]] bool is_special(Token token) const {
    return is_control(token) || table_.type(token) == TokenType::kUserDefined;
  }
  [[nodiscard]] std::optional<Token> special_at_start(std::string_view text, bool parse_control) const;
  void find_stop_tokens(const gguf::Metadata& metadata);

  TokenTable table_;
  std::unique_ptr<Scheme> scheme_;
  std::vector<std::string> texts_;
  std::bitset<256> special_first_bytes_;
  std::set<size_t, std::greater<>> special_lengths_;
  std::optional<Token> added_bos_;
  std::vector<Token> stop_tokens_;
};

}  // namespace numoe::coordinator
