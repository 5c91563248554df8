#pragma once

#include <memory>
#include <string_view>

#include "base/function_ref.h"

struct pcre2_real_code_8;

namespace numoe::coordinator {

/// Cuts UTF-8 text at the matches of a regular expression. What lies between matches is a piece too.
class Splitter {
 public:
  explicit Splitter(std::string_view pattern);

  void split(std::string_view text, FunctionRef<void(std::string_view)> take_piece) const;

 private:
  std::unique_ptr<pcre2_real_code_8, void (*)(pcre2_real_code_8*)> code_;
};

}  // namespace numoe::coordinator
