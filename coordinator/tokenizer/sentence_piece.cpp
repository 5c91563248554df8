// SentencePiece BPE: characters merge by the score of their union, and unknown ones are spelt as bytes.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "coordinator/tokenizer/pair_merger.h"
#include "coordinator/tokenizer/scheme.h"
#include "coordinator/tokenizer/unicode.h"

namespace numoe::coordinator {
namespace {

constexpr std::string_view kSpaceMark = "▁";

class SentencePiece final : public Scheme {
 public:
  SentencePiece(const gguf::Metadata& metadata, const TokenTable& table)
      : table_(table),
        scores_(metadata.get<std::vector<double>>("tokenizer.ggml.scores")),
        prefix_(metadata.flag("tokenizer.ggml.add_space_prefix", true) ? kSpaceMark : "") {
    if (scores_.size() != table.size()) {
      metadata.reject("tokenizer.ggml.scores",
                      fmt::format("has {} values for {} tokens", scores_.size(), table.size()));
    }
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] =
          table.find(fmt::format("<0x{:02X}>", byte)).value_or(table.find("<unk>").value_or(0));
    }
  }

  void encode(std::string_view text, std::vector<Token>& tokens) const override {
    const std::string marked = prefix_ + replace_all(text, " ", kSpaceMark);
    std::vector<Symbol> symbols;
    for (std::string_view rest = marked; !rest.empty(); rest.remove_prefix(symbols.back().text.size())) {
      const std::string_view character = first_character(rest);
      symbols.push_back({character, table_.find_normal(character).value_or(kNoToken)});
    }
    merge_pairs(symbols, [&](const Symbol& left, const Symbol& right) {
      const std::optional<Token> token = table_.find_normal(joined_text(left, right));
      return token ? std::optional(Merge{-scores_[*token], *token}) : std::nullopt;
    });
    for (const Symbol& symbol : symbols) {
      if (symbol.token != kNoToken) {
        tokens.push_back(symbol.token);
      } else {
        for (const char byte : symbol.text) tokens.push_back(byte_tokens_[static_cast<unsigned char>(byte)]);
      }
    }
  }

  [[nodiscard]] std::string decode(Token token) const override {
    if (table_.type(token) != TokenType::kByte) return replace_all(table_.spelling(token), kSpaceMark, " ");
    return {static_cast<char>(std::ranges::find(byte_tokens_, token) - byte_tokens_.begin())};
  }

  [[nodiscard]] bool adds_bos() const override { return true; }

 private:
  const TokenTable& table_;
  std::vector<double> scores_;
  std::string prefix_;
  std::array<Token, 256> byte_tokens_{};
};

}  // namespace

std::unique_ptr<Scheme> make_sentence_piece(const gguf::Metadata& metadata, const TokenTable& table) {
  return std::make_unique<SentencePiece>(metadata, table);
}

}  // namespace numoe::coordinator
