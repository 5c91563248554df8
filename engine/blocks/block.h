#pragma once

#include <initializer_list>
#include <memory>
#include <span>

#include "backend/cpu/cpu_backend.h"
#include "engine/blocks/expert_use.h"
#include "engine/blocks/observer.h"
#include "engine/load/weights.h"

namespace numoe::engine {

using backend::Batch;
using backend::Product;

/// What the blocks of a model work with during one forward pass.
struct Pass {
  const Batch& batch;
  size_t rank;
  backend::CpuBackend& host;
  /// By Device. A rank has the host in place of a device that it lacks, whose layers give it nothing to do.
  std::span<backend::Backend* const> backends;
  // A drafter's pass has neither.
  Observer* observer = nullptr;
  ExpertUse* expert_use = nullptr;

  // Of the layers at hand.
  Device device = Device::kCpu;
  Range leads = {};                 ///< See Plan.
  bool keeps_tokens_whole = false;  ///< The leads never divide them.
  bool is_lead = leads.contains(rank);
  backend::Backend& backend = *backends[static_cast<size_t>(device)];
  backend::Exchanges& exchanges = host.exchanges();

  [[nodiscard]] Pass on(const Plan& plan) const {
    return {batch, rank, host, backends, observer, expert_use, plan.device, plan.leads()};
  }

  [[nodiscard]] Pass with_whole_tokens() const {
    return {batch, rank, host, backends, observer, expert_use, device, leads, true};
  }

  void mark(Phase phase, size_t layer = 0) const {
    if (observer != nullptr) observer->mark(phase, layer);
  }

  // All of these are collective. See backend::Exchanges.
  void exchange(comm::Transfers transfers) const { exchanges.exchange(transfers); }
  void exchange(std::initializer_list<comm::Transfer> transfers) const {
    exchange(comm::Transfers(transfers));
  }
  /// As the output of the next `multiply`, which posts it.
  Rows posted(Activations& table, size_t rows) const {
    table.resize(rows);
    exchanges.post_in_next_job(table);
    return table.rows();
  }
  /// As the input of the next `multiply`, which collects it.
  [[nodiscard]] Rows collected(const Activations& table) const {
    exchanges.collect_in_next_job(table);
    return table.rows();
  }
  /// Posts a block's input to some readers, and has the next `multiply` collect it.
  [[nodiscard]] Rows gathered(Activations& input, const Readers& readers) const {
    input.set_readers(readers);
    exchanges.post(input);
    return collected(input);
  }

  /// Whether the leads divide this many tokens among them; see backend::split_of_tokens.
  [[nodiscard]] bool divides(size_t tokens) const {
    return !keeps_tokens_whole && leads.size() > 1 &&
           backend::split_of_tokens(leads, tokens).kind == comm::Split::Kind::kByRow;
  }
  /// Calls `visit` for each run of the tokens that this rank has.
  void for_own_tokens(size_t tokens, FunctionRef<void(Range)> visit) const {
    if (!is_lead) return;
    if (!divides(tokens)) return visit({0, tokens});
    const comm::Parts parts(tokens);
    for (size_t part = 0; part < parts.count(); ++part) {
      if (const Range own = parts.rows_of(backend::split_of_tokens(leads, tokens), rank, part); !own.empty())
        visit(own);
    }
  }

  /// Of all rows, on each lead. Returns the first rows of `out`.
  Rows normalize(const Norm& norm, Rows input, Rows out) const {
    if (is_lead) backend.transform({{input, out, norm}});
    return out.first(input.count);
  }
};

/// A branch of a layer, such as attention or a mixture of experts. It owns its sharding: every rank calls
/// it, and it does that rank's share and the exchanges. It leaves all arithmetic to the pass's back end and
/// host.
class Block {
 public:
  virtual ~Block() = default;

  /// Each lead has its own tokens of the input, which the block posts to the ranks that need it. The result
  /// is on its way to the leads, or there already. It lasts until the next block of its kind runs.
  virtual const Activations& apply(const Pass& pass, Activations& input) = 0;
  /// What it multiplies first, for threads to prefetch while they wait for its input.
  [[nodiscard]] virtual const Matrix& first_matrix() const = 0;
};

template <typename Kind, typename... Args>
std::unique_ptr<Block> make_block(const Weights& weights, const Args&... args) {
  return std::make_unique<Kind>(weights, args...);
}

}  // namespace numoe::engine
