#include "coordinator/tokenizer/token_table.h"

#include <fmt/format.h>

namespace numoe::coordinator {

TokenTable::TokenTable(const gguf::Metadata& metadata)
    : spellings_(metadata.get<std::vector<std::string>>("tokenizer.ggml.tokens")),
      types_(spellings_.size(), TokenType::kNormal) {
  if (spellings_.empty()) metadata.reject("tokenizer.ggml.tokens", "is empty");
  if (const auto* types = metadata.find<std::vector<int64_t>>("tokenizer.ggml.token_type")) {
    if (types->size() != size()) {
      metadata.reject("tokenizer.ggml.token_type",
                      fmt::format("has {} values for {} tokens", types->size(), size()));
    }
    for (Token token = 0; token < size(); ++token) types_[token] = static_cast<TokenType>((*types)[token]);
  }
  tokens_.reserve(size());
  for (Token token = 0; token < size(); ++token) tokens_.insert_or_assign(spellings_[token], token);
}

}  // namespace numoe::coordinator
