#include "launch/model/text_model.h"

#include "base/error.h"
#include "engine/families/families.h"
#include "launch/inputs.h"

namespace numoe::launch {
namespace {

// Checked first, since an unknown family often has an unknown tokenizer too, and is the better reason.
const gguf::Metadata& metadata_of_known_family(const gguf::ModelFile& file) {
  engine::require_known_family(file);
  return file.metadata();
}

}  // namespace

TextModel::TextModel(const ModelChoice& choice)
    : file(model_path(choice)), tokenizer(metadata_of_known_family(file)) {
  // The tokenizer indexes logits, and logits index the tokenizer.
  const auto embedding = file.tensors().find("token_embd.weight");
  if (embedding == file.tensors().end() || embedding->second.shape.all_rows() == tokenizer.size()) return;
  throw Error(
      "'{}': tensor '{}' has {} rows, but the tokenizer has {} tokens; download or convert the model again",
      file.name(), embedding->first, embedding->second.shape.all_rows(), tokenizer.size());
}

}  // namespace numoe::launch
