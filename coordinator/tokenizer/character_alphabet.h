#pragma once

#include <array>
#include <string>
#include <vector>

#include "coordinator/tokenizer/pair_merger.h"

namespace numoe::coordinator {

/// How vocabularies from SentencePiece spell text: in Unicode characters, with a mark for the space, and with
/// byte tokens for the characters that they lack.
class CharacterAlphabet {
 public:
  /// Keeps a reference to `table`.
  explicit CharacterAlphabet(const TokenTable& table);

  [[nodiscard]] static std::string with_space_marks(std::string_view text);
  /// A symbol for each character, pointing into `marked`. One that the vocabulary lacks has kNoToken.
  [[nodiscard]] std::vector<Symbol> symbols_of(std::string_view marked) const;
  void append_tokens(const std::vector<Symbol>& symbols, std::vector<Token>& tokens) const;

  [[nodiscard]] std::string decode(Token token) const;

 private:
  const TokenTable& table_;
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace numoe::coordinator
