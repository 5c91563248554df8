#include "backend/cuda/product_launcher.h"

#include <stdexcept>
#include <string>
#include <utility>

namespace numoe::backend::cuda {
namespace {

using Item = ProductJob::Item;

/// Up to here, a launch for tiles would leave most of the GPU idle.
constexpr size_t kMostVectorTokens = 4;

uint32_t narrow(size_t size) { return static_cast<uint32_t>(size); }

/// Whether groups.h has a case for it. Its last cases take whatever is left, so a new type must be told here.
bool has_kernels(const kernels::QuantLayout& layout) {
  const bool has_span = layout.span == kernels::kLongSpan || layout.span == kernels::kGroupCodes ||
                        (layout.span == kernels::kGroupCodes / 2 && !layout.has_minimum);
  return has_span && layout.bits >= 2 && layout.bits != 7 && layout.table.size() <= Layout{}.table.size();
}

Layout layout_of(const kernels::QuantLayout& source) {
  if (!has_kernels(source)) throw std::logic_error("the GPU has no kernels for " + std::string(source.name));
  Layout layout{.bits = narrow(source.bits),
                .span = narrow(source.span),
                .has_minimum = source.has_minimum,
                .has_half_groups = source.sub_block < kernels::kGroupCodes,
                .has_table = !source.table.empty(),
                .scale = source.scale,
                .multipliers = source.multipliers,
                .scale_factor = source.scale_factor,
                .selector_step = source.selector_step,
                .zero = static_cast<uint32_t>(source.zero_code),
                .first_block = narrow(source.first_block()),
                .block_bytes = narrow(source.block_bytes()),
                .minimums_at = narrow(source.minimums_at()),
                .pairs_at = narrow(source.pair_at(0)),
                .pair_bytes = narrow((source.pair_at(2) - source.pair_at(0)) / 2),
                .words_at = narrow(source.words_at()),
                .codebook = source.codebook,
                .table = {}};
  std::ranges::transform(source.table, layout.table.begin(),
                         [](int8_t value) { return static_cast<uint8_t>(value + 128); });
  return layout;
}

}  // namespace

ProductLauncher::ProductLauncher(const Queue& queue, std::span<std::byte> work)
    : queue_(queue), work_(reinterpret_cast<Group*>(work.data()), work.size() / sizeof(Group)) {
  for (const kernels::WeightFormat& format : kernels::weight_formats())
    layouts_.push_back(format.layout != nullptr ? layout_of(*format.layout) : Layout{});
  upload_codebooks();
}

void ProductLauncher::upload_codebooks() {
  size_t count = 0;
  for (const Layout& layout : layouts_) count += layout.codebook.size();
  codebooks_ = allocate(count * sizeof(kernels::Octet));
  auto* entries = reinterpret_cast<kernels::Octet*>(codebooks_.get());
  for (Layout& layout : layouts_) {
    kernels::Codebook& book = layout.codebook;
    if (book.size() == 0) continue;
    check(cudaMemcpyAsync(entries, book.entries, book.size() * sizeof(kernels::Octet), cudaMemcpyDefault,
                          queue_.stream()));
    book.entries = std::exchange(entries, entries + book.size());
  }
}

void ProductLauncher::add(const Product& product) {
  const bool is_glu = product.up != nullptr;
  if (is_glu) products_.push_back({*product.up, product.input, product.output, product.picks, {}});
  products_.push_back({*product.weights, product.input, product.output, product.picks,
                       is_glu ? std::optional(product.glu) : std::nullopt});
}

void ProductLauncher::launch_all() {
  if (products_.empty()) return;
  as_vectors_ =
      std::ranges::all_of(products_, [](const Part& part) { return part.output.count <= kMostVectorTokens; });
  // Gates come last, since they read what the others wrote.
  const auto kind_of = [](const Part& product) { return std::tuple(product.gate, product.weights.format); };
  std::ranges::sort(products_, {}, kind_of);
  for (size_t index = 0; index < products_.size(); ++index) {
    const Part& product = products_[index];
    if (index == 0 || kind_of(product) != kind_of(products_[index - 1])) start_job(product);
    if (as_vectors_)
      add_vectors(product);
    else
      add_tiles(product);
  }
  launch_job();
  products_.clear();
}

void ProductLauncher::launch(const RoutedFfn& ffn) {
  launch_chosen(ffn, &Expert::up, ffn.input, ffn.hidden);
  launch_chosen(ffn, &Expert::gate, ffn.input, ffn.hidden);
  launch_chosen(ffn, &Expert::down, ffn.hidden, ffn.outputs);
}

void ProductLauncher::launch_chosen(const RoutedFfn& ffn, Matrix Expert::*matrix, Rows input, Rows output) {
  const Part part{ffn.any.*matrix, input, output.first(1), nullptr,
                  matrix == &Expert::gate ? std::optional(ffn.glu) : std::nullopt};
  as_vectors_ = true;
  start_job(part);
  add_item(part);
  job_.chosen = {ffn.choices, narrow(output.count), narrow(output.count / input.count), ffn.experts, matrix};
  launch_job();
}

void ProductLauncher::start_job(const Part& product) {
  launch_job();
  format_ = product.weights.format;
  job_.layout = layouts_[format_->index()];
  job_.is_gate = product.gate.has_value();
  job_.glu = product.gate.value_or(kernels::Glu{});
}

Item& ProductLauncher::add_item(const Part& product) {
  if (job_.count == job_.items.size()) launch_job();
  return job_.items[job_.count++] = {.panels = product.weights.panels,
                                     .bias = product.weights.bias.data(),
                                     .input = product.input.data,
                                     .picks = product.picks,
                                     .rounded = nullptr,
                                     .out = product.output.data + product.weights.rows.begin,
                                     .panel_bytes = narrow(format_->panel_bytes(product.weights.depth)),
                                     .rows = narrow(product.weights.rows.size()),
                                     .depth = narrow(product.weights.depth),
                                     .tokens = narrow(product.output.count),
                                     .rows_to_round = 0,
                                     .input_stride = narrow(product.input.stride),
                                     .out_stride = narrow(product.output.stride),
                                     .scale = product.weights.scale};
}

void ProductLauncher::add_vectors(const Part& product) {
  for (size_t token = 0; token < product.output.count; ++token) {
    Item& item = add_item(product);
    item.input = product.input.row(product.picks != nullptr ? product.picks[token] : token);
    item.picks = nullptr;
    item.out += token * product.output.stride;
    item.tokens = 1;
  }
}

void ProductLauncher::add_tiles(const Part& product) {
  if (format_->layout == nullptr) return void(add_item(product));
  const auto find_same_input = [&] {
    return std::ranges::find(job_.items.begin(), job_.items.begin() + job_.count, product.input.data,
                             &Item::input);
  };
  const size_t groups = product.input.count * product.weights.depth / kernels::kGroupCodes;
  if (find_same_input() == job_.items.begin() + job_.count && rounded_groups_ + groups > work_.size())
    launch_job();
  Item& item = add_item(product);
  item.rounded = find_same_input()->rounded;
  if (item.rounded != nullptr) return;
  item.rounded = &work_[std::exchange(rounded_groups_, rounded_groups_ + groups)];
  item.rows_to_round = narrow(product.input.count);
}

void ProductLauncher::launch_job() {
  if (job_.count == 0) return;
  if (format_->layout == nullptr) {
    multiply_floats(queue_, job_, *format_);
  } else {
    (as_vectors_ ? multiply_quantised_vectors : multiply_quantised_tiles)(queue_, job_);
  }
  job_.count = 0;
  job_.chosen = {};
  rounded_groups_ = 0;
}

}  // namespace numoe::backend::cuda
