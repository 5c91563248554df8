#pragma once

#include <memory>
#include <string>
#include <vector>

#include "coordinator/tokenizer/token_table.h"

namespace numoe::coordinator {

/// A way of spelling plain text as tokens. Special tokens are not its concern.
class Scheme {
 public:
  virtual ~Scheme() = default;

  /// Appends the tokens of a stretch of UTF-8 text that starts the input or follows a special token.
  virtual void encode(std::string_view text, std::vector<Token>& tokens) const = 0;
  /// The bytes that a normal or byte token stands for.
  [[nodiscard]] virtual std::string decode(Token token) const = 0;
  [[nodiscard]] virtual bool adds_bos(const gguf::Metadata& metadata) const = 0;
};

// All keep a reference to `table`.
std::unique_ptr<Scheme> make_byte_pairs(const gguf::Metadata& metadata, const TokenTable& table);
std::unique_ptr<Scheme> make_sentence_piece(const gguf::Metadata& metadata, const TokenTable& table);
/// Also corrects the types of some tokens.
std::unique_ptr<Scheme> make_gemma(const gguf::Metadata& metadata, TokenTable& table);

}  // namespace numoe::coordinator
