#include "engine/blocks/residual.h"

#include <algorithm>

namespace numoe::engine {

Residual::Residual(const Weights& placed, size_t width, size_t streams)
    : rows_(rows_of(placed, streams * width)),
      normalized_(placed.by_token("normalized", placed.workspace().rows("normalized", width))),
      held_rows_(placed.plan().ranks),
      all_rows_(placed.plan().whole_on_leads(rows_.count)) {}

Rows Residual::reset(size_t tokens) {
  tokens_ = tokens;
  is_whole_ = true;
  return rows_.first(tokens);
}

Activations& Residual::read(const Pass& pass, StreamReader& reader) {
  reader.read(pass, rows_.first(tokens_), normalized_.resize(tokens_));
  return normalized_;
}

void Residual::write(const Pass& pass, Connection& connection, const Activations& branch, const Block* next) {
  is_whole_ = !pass.divides(tokens_);
  connection.write(pass, branch, rows_.first(tokens_),
                   pass.device == Device::kCpu && next != nullptr ? &next->first_matrix() : nullptr);
}

void Residual::keep_outputs(const Pass& pass) {
  const std::span<const size_t> outputs = pass.batch.outputs;
  const auto row_of = [&](size_t token) {
    return static_cast<size_t>(std::ranges::lower_bound(outputs, token) - outputs.begin());
  };
  const auto move_up = [&](Range tokens) {
    for (size_t row = row_of(tokens.begin); row < outputs.size() && outputs[row] < tokens.end; ++row) {
      if (outputs[row] != row)
        pass.backend.copy(rows_.slice({outputs[row], outputs[row] + 1}), rows_.slice({row, row + 1}));
    }
  };
  if (!is_whole_) {
    pass.for_own_tokens(tokens_, move_up);
    share_rows(pass, row_of);
  } else if (pass.is_lead) {
    move_up({0, tokens_});
  }
  tokens_ = outputs.size();
}

Rows Residual::gather(const Pass& pass) {
  if (!is_whole_) share_rows(pass, [](size_t token) { return token; });
  return rows_.first(tokens_);
}

Rows Residual::read_whole(const Pass& pass, StreamReader& reader) {
  gather(pass);
  return read(pass.with_whole_tokens(), reader).rows();
}

void Residual::share_rows(const Pass& pass, FunctionRef<size_t(size_t)> row_of) {
  const comm::Parts parts(tokens_);
  for (size_t part = 0; part < parts.count(); ++part) {
    for (size_t rank = 0; rank < held_rows_.size(); ++rank) {
      const Range own = parts.rows_of(backend::split_of_tokens(pass.leads, tokens_), rank, part);
      held_rows_[rank] = {row_of(own.begin), row_of(own.end)};
    }
    pass.exchange({rows_.by_rows(held_rows_, all_rows_)});
  }
  is_whole_ = true;
}

}  // namespace numoe::engine
