// Runs each kernel on the arrays in the working directory and writes the results there, to test a
// CPU architecture without a Python interpreter. check_emulated.py defines the shapes.
#include <filesystem>
#include <fstream>

#include "kernels/cnn/cnn.hpp"
#include "kernels/convolution/conv2d.hpp"
#include "kernels/convolution/im2col.hpp"
#include "kernels/gemm/quad_product.hpp"
#include "kernels/hashing/features.hpp"
#include "kernels/hashing/patch_scatter.hpp"
#include "kernels/histogram/binary_hash.hpp"
#include "kernels/histogram/block_histogram.hpp"
#include "kernels/linear/chi_square.hpp"
#include "kernels/linear/svm.hpp"
#include "kernels/matrices/second_order.hpp"
#include "kernels/matrices/square_root.hpp"
#include "kernels/moments/moments.hpp"
#include "kernels/pooling/pooling.hpp"
#include "kernels/simd/isa.hpp"

namespace pcanet {
namespace {

template <class T>
std::vector<T> ReadArray(const char* name) {
  std::vector<T> values(std::filesystem::file_size(name) / sizeof(T));
  std::ifstream(name, std::ios::binary)
      .read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

// Calls `kernel` on an array of `size` values, writes the array to the file `name`, and returns it.
template <class T, class Kernel>
std::vector<T> RunAndWrite(const std::string& name, Index size, Kernel kernel) {
  std::vector<T> values(size);
  kernel(values.data());
  std::ofstream(name, std::ios::binary)
      .write(reinterpret_cast<char*>(values.data()), size * sizeof(T));
  return values;
}

constexpr Index kCount = 9, kSide = 21, kArea = kSide * kSide, kFilters = 5, kBins = 32;
constexpr TensorShape kImages = {kCount, 1, {kSide, kSide}}, kBank = {kFilters, 1, {3, 3}};
const BlockGrid kGrid = {{kSide, kSide}, {7, 7}, {0, 7, 14}, {0, 7, 14}};

void RunOps(const float* x, const std::vector<double>& filters) {
  const std::vector<float> float_filters(filters.begin(), filters.end());
  RunAndWrite<float>("im2col", kCount * 19 * 19 * 9,
                     [&](float* out) { Im2col(x, kImages, {3, 3}, {1, 1}, true, out, 1); });
  const auto responses = RunAndWrite<float>("conv2d", kCount * kFilters * kArea, [&](float* out) {
    Conv2d(x, kImages, float_filters.data(), kBank, true, out, 1);
  });
  const auto codes = RunAndWrite<uint8_t>("binary_hash", kCount * kArea, [&](uint8_t* out) {
    BinaryHash(responses.data(), {kCount, kFilters, kImages.size}, out, 1);
  });
  RunAndWrite<int32_t>("block_histogram", kCount * 9 * kBins, [&](int32_t* out) {
    BlockHistogram(codes.data(), kCount, kGrid, kBins, out, 1);
  });
  const auto moments = RunAndWrite<float>("moments", kCount * kFilters * kFilters, [&](float* out) {
    SecondOrderPool(responses.data(), {kCount, kFilters, kImages.size}, {1, 1}, out, 1);
  });
  RunAndWrite<float>("roots", std::ssize(moments), [&](float* out) {
    ComputeSquareRoots(moments.data(), kCount, kFilters, {3e-3, 1e-6}, out, 1);
  });
  for (const Index side : {2, 5, 20}) {
    const Pooling pooling = {PoolMethod::kSpectral, {side, side}, {side, side}};
    const PoolingLayout layout = {kCount, kImages.size, kSide, 1};
    const auto pooled =
        RunAndWrite<float>("pool" + std::to_string(side), kCount * (kSide / side) * (kSide / side),
                           [&](float* out) { PoolForward(x, layout, pooling, out, 1); });
    RunAndWrite<float>("backward" + std::to_string(side), kCount * kArea, [&](float* out) {
      PoolBackward(pooled.data(), x, layout, pooling, out, 1);
    });
  }
}

void RunPcanet(const ImageBatch& images, const std::vector<double>& filters) {
  const FilterBank bank(filters.data(), kBank);
  RunAndWrite<double>("scatter", 81, [&](double* out) {
    AddPatchScatter({{bank}, Padding::kZeros, {}}, images, {3, 3}, out, 1);
  });
  const Index width = kFilters * 9 * kBins;
  std::vector<float> data(kCount * width);
  std::vector<int32_t> indices(data.size());
  std::vector<int64_t> indptr(kCount + 1);
  ExtractFeatures<CsrOutput<int32_t>>(
      {{bank, bank}, Padding::kZeros, {}}, images, {{kGrid, kBins, {}}, {}, Norm::kHellinger},
      {data.data(), indices.data(), std::ssize(data), indptr.data()}, 1);
  RunAndWrite<float>("features", kCount * width, [&](float* out) {
    for (Index i = 0; i < kCount; ++i) {
      for (Index j = indptr[i]; j < indptr[i + 1]; ++j) out[i * width + indices[j]] = data[j];
    }
  });
}

// Runs the integer product with and without the CPU's dot product instruction.
void RunQuadProducts() {
  constexpr Index kDepth = 7, kRows = 12, kColumns = 20;
  const auto weights = ReadArray<uint32_t>("weights");
  const auto activations = ReadArray<uint32_t>("activations");
  std::vector<Index> offsets;
  for (Index k = 0; k < kDepth; ++k) offsets.push_back(k * kColumns);
  const QuadProduct product = {weights.data(), kRows, activations.data(), offsets.data(), kDepth};
  for (const char* name : {"quads_portable", "quads_extended"}) {
    extensions_allowed = !extensions_allowed;
    RunAndWrite<int32_t>(name, kRows * kColumns, [&](int32_t* out) {
      product.Compute(kRows, kColumns, false, out, kColumns);
    });
  }
}

// Runs the first stage of an int8 MomentNet, and pools its activations.
void RunQuantizedStage(const ImageBatch& images, const std::vector<double>& filters) {
  const std::vector<double> zeros(2 * kFilters);
  Quantization quantization = {32, {}, {}};
  for (Index i = 0; i < 9 * kFilters; ++i)
    quantization.first_filters.push_back(float(filters[i % kFilters * 9 + i / kFilters]));
  MomentNetwork network = {{{0}, {1}, {}}, {},          {PoolMethod::kMean, {3, 3}, {2, 2}},
                           {1, 1},         0.01f,       1024,
                           kSide,          quantization};
  network.stages.push_back({filters.data(), kBank, {}, 1});
  network.stages.push_back({zeros.data(), {1, 2 * kFilters, {1, 1}}, {}, 1});
  RunAndWrite<float>("quantized", kCount * 11 * 11 * 2 * kFilters,
                     [&](float* out) { ComputeStageInputs(network, images, 1, 1, out, 1); });
}

void RunLearners(const ImageBatch& images, const std::vector<int32_t>& labels) {
  const ActivationShape maps = {kFilters, {19, 19}}, pooled = {kFilters, {9, 9}};
  const Pooling pooling = {PoolMethod::kSpectral, {2, 2}, {2, 2}};
  Cnn cnn({{{LayerType::kConvolution, {1, images.size}, maps, {3, 3}, Activation::kRelu, pooling},
            {LayerType::kPooling, maps, pooled, {2, 2}, Activation::kNone, pooling},
            {LayerType::kDense, pooled, {3, {1, 1}}, {1, 1}, Activation::kNone, pooling}},
           {0},
           {1},
           Loss::kCrossEntropy,
           0},
          1);
  const auto parameters = ReadArray<float>("parameters");
  RunAndWrite<float>("gradient", std::ssize(parameters), [&](float* out) {
    cnn.ComputeGradient(parameters.data(), images, labels.data(), 0, out);
  });

  const DenseRows<float> dense_rows = {static_cast<const float*>(images.data), kCount, kArea};
  std::vector<float> table((kArea + kPanelRows) * kCount);
  std::vector<double> totals(kCount);
  std::vector<Index> columns, starts = {0};
  std::vector<SliceStart> slice_starts(CountSliceStarts(kCount * kArea));
  for (Index i = 0; i < kCount * kArea; ++i) {
    columns.push_back(i % kArea);
    if (i % kArea == kArea - 1) starts.push_back(i + 1);
    totals[i / kArea] += table[i % kArea * kCount + i / kArea] = dense_rows.values[i];
  }
  const SparseRows<float, Index> sparse = {dense_rows.values,   columns.data(), starts.data(),
                                           slice_starts.data(), kCount,         kArea};
  ValidateMatrix(sparse, 1);
  const Panel<float> panel = {table.data(), totals.data(), kCount};
  RunAndWrite<double>("chi_square", kCount * kCount,
                      [&](double* out) { ComputeChiSquareDistances(sparse, panel, out, 1); });
  const std::vector<double> costs(3, 1);
  const auto solver = SvmSolver::Create(
      {labels, std::vector<double>(kCount, 1), costs, costs, kArea, 1, true, 1e-7}, 1);
  const std::vector<int64_t> order = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  do {
    solver->UpdateSamples(std::array<AnyMatrix, 1>{dense_rows}, order, order.data());
  } while (!solver->FinishEpoch());
  RunAndWrite<double>("svm", (kArea + 1) * 3, [&](double* out) { solver->ReleaseWeights(out); });
}

}  // namespace
}  // namespace pcanet

int main() {
  using namespace pcanet;
  const auto pixels = ReadArray<float>("images");
  const auto filters = ReadArray<double>("filters");
  const ImageBatch images = {pixels.data(), PixelType::kFloat32, kCount, kImages.size, 1};
  RunOps(pixels.data(), filters);
  RunPcanet(images, filters);
  RunQuadProducts();
  RunQuantizedStage(images, filters);
  RunLearners(images, ReadArray<int32_t>("labels"));
}
