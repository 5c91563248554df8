// decode_rows TYPE DEPTH: packs the stored rows on standard input into panels, and prints what they unpack
// to.

#include <cstdio>
#include <string>
#include <vector>

#include "kernels/formats/weight_format.h"

int main(int /*argc*/, char** argv) {
  const numoe::kernels::WeightFormat& format = *numoe::kernels::find_weight_format(argv[1]);
  std::vector<float> values(std::stoul(argv[2]));
  const size_t row_bytes = format.row_bytes(values.size());
  std::vector<std::byte> stored(numoe::kernels::kPanelRows * row_bytes);
  std::vector<std::byte> panel(format.panel_bytes(values.size()));
  while (const size_t rows = std::fread(stored.data(), row_bytes, numoe::kernels::kPanelRows, stdin)) {
    format.pack_panel({stored.data(), rows, values.size()}, panel.data());
    for (size_t row = 0; row < rows; ++row) {
      format.unpack_row(panel.data(), row, values);
      std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
  }
}
