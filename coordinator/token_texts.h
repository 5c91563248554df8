#pragma once

#include "base/function_ref.h"
#include "coordinator/tokenizer/tokenizer.h"

namespace numoe::coordinator {

/// What each token adds to an answer.
class TokenTexts {
 public:
  /// A stop token adds nothing, and another control token only if it is `shown`.
  TokenTexts(const Tokenizer& tokenizer, FunctionRef<bool(std::string_view spelling)> shown)
      : stop_tokens_(tokenizer.stop_tokens()) {
    for (Token token = 0; token < tokenizer.size(); ++token) {
      const std::string_view text = tokenizer.decode(token);
      texts_.push_back(!tokenizer.is_control(token) || shown(text) ? text : "");
    }
    for (const Token token : stop_tokens_) texts_[token] = "";
  }

  std::string_view operator[](Token token) const { return texts_[token]; }
  [[nodiscard]] size_t size() const { return texts_.size(); }
  [[nodiscard]] std::span<const Token> stop_tokens() const { return stop_tokens_; }

 private:
  std::vector<std::string_view> texts_;
  std::span<const Token> stop_tokens_;
};

}  // namespace numoe::coordinator
