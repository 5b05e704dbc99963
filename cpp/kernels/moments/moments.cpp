#include "moments.hpp"

#include <numbers>
#include <variant>

#include "kernels/base/parallel.hpp"
#include "kernels/matrices/second_order.hpp"
#include "kernels/matrices/symmetric.hpp"
#include "quantized_forward.hpp"
#include "stage_forward.hpp"

namespace pcanet {
namespace {

struct RegionTask {
  MapView image;
  Region region;
  Index image_index;
  bool is_first, is_last;  // among the regions of its image
};

// The forward pass at the precision of a network.
class ForwardPass {
 public:
  ForwardPass(const MomentNetwork& network, double scale)
      : pass_(std::in_place_type<StageForward>, network, scale) {
    if (network.quantization) pass_.emplace<QuantizedForward>(network, scale);
  }

  void AddMoments(const MapView& image, Region region, float* sums) {
    std::visit([&](auto& pass) { pass.AddMoments(image, region, sums); }, pass_);
  }
  void ComputeStageInput(const MapView& image, Index stage, float* out) {
    std::visit([&](auto& pass) { pass.ComputeStageInput(image, stage, out); }, pass_);
  }

 private:
  std::variant<StageForward, QuantizedForward> pass_;
};

class MomentWorker {
 public:
  MomentWorker(const MomentNetwork& network, double scale)
      : network_(network), forward_(network, scale) {
    for (const MomentStage& stage : network.stages)
      solvers_.emplace_back(stage.side(), network.root);
  }

  void SumMoments(const RegionTask& task) {
    forward_.AddMoments(task.image, task.region,
                        sums.AllocateZeroed(network_.SumOverStages(&MomentStage::n_sums)));
  }

  // Returns the upper triangles of all square roots. `sums` must cover the whole image.
  const float* ComputeRoots(Size image) {
    float* out = entries_.AllocateUninitialized(network_.SumOverStages(&MomentStage::n_entries));
    float* matrix = sums.data();
    for (Index s = 0; s < std::ssize(network_.stages); ++s) {
      const MomentStage& stage = network_.stages[s];
      const Index side = stage.side(), pitch = stage.pitch();
      for (Index cell_index = 0; cell_index < stage.cells * stage.cells;
           ++cell_index, matrix += pitch * pitch) {
        const Region cell =
            GetCellRegion(network_.GetMapSize(image, s), {stage.cells, stage.cells}, cell_index);
        const float normalization = 1 / std::sqrt(float(CountSampledPixels(network_, cell)));
        MirrorLowerTriangle(matrix, pitch);
        const float* root = solvers_[s].ComputeRoot(matrix);
        for (Index i = 0; i < side; ++i) {
          const float* entries = root + i * pitch + i;
          out[0] = entries[0] * normalization;
          for (Index j = 1; j < side - i; ++j) {
            out[j] = entries[j] * (normalization * std::numbers::sqrt2_v<float>);
          }
          out += side - i;
        }
      }
    }
    return entries_.data();
  }

  Buffer<float> sums;

 private:
  const MomentNetwork& network_;
  ForwardPass forward_;
  Buffer<float> entries_;
  std::vector<SquareRootSolver<float>> solvers_;
};

}  // namespace

void ExtractMoments(const MomentNetwork& network, const FeatureEncoder& encoder,
                    const std::vector<ImageBatch>& batches, double scale, float* out,
                    int n_threads) {
  std::vector<RegionTask> tasks;
  Index n_images = 0;
  for (const ImageBatch& images : batches) {
    const std::vector<Region> regions =
        SplitImageIntoRegions(network, network.GetWorkingSize(images.size, scale));
    for (Index i = 0; i < images.count; ++i, ++n_images) {
      for (const Region& region : regions) {
        tasks.push_back({images.GetView(i, 1), region, n_images, &region == &regions.front(),
                         &region == &regions.back()});
      }
    }
  }
  const Index n_sums = network.SumOverStages(&MomentStage::n_sums);
  const Index n_columns = encoder.n_columns();
  PerThread<MomentWorker> workers(n_threads, network, scale);
  const auto sum_region = [&](Index i, int thread) {
    [[maybe_unused]] const FlushDenormals flush{};
    workers[thread].SumMoments(tasks[i]);
  };
  const auto finish_image = [&](Index i, int thread) {
    [[maybe_unused]] const FlushDenormals flush{};
    const RegionTask& task = tasks[i];
    if (!task.is_last) return;
    const Size size = network.GetWorkingSize(task.image.region.size(), scale);
    encoder.EncodeFeatures(workers[thread].ComputeRoots(size), out + task.image_index * n_columns);
  };
  if (std::ssize(tasks) == n_images) {
    return ParallelFor(n_images, n_threads, [&](Index i, int thread) {
      sum_region(i, thread);
      finish_image(i, thread);
    });
  }
  // The sums of an image accumulate in region order, and end in the worker of its last region.
  Buffer<float> accumulated;
  const auto accumulate = [&](Index i, int thread) {
    Buffer<float>& sums = workers[thread].sums;
    for (Index j = 0; !tasks[i].is_first && j < n_sums; ++j) sums[j] += accumulated[j];
    if (!tasks[i].is_last) std::swap(sums, accumulated);
  };
  ParallelInOrder(std::ssize(tasks), n_threads, sum_region, accumulate, finish_image);
}

void ComputeStageInputs(const MomentNetwork& network, const ImageBatch& images, double scale,
                        Index stage, float* out, int n_threads) {
  const Index channels = network.stages[stage].bank.shape().channels;
  const Index size =
      network.GetMapSize(network.GetWorkingSize(images.size, scale), stage).area() * channels;
  PerThread<ForwardPass> forward_passes(n_threads, network, scale);
  ParallelFor(images.count, n_threads, [&](Index i, int thread) {
    [[maybe_unused]] const FlushDenormals flush{};
    forward_passes[thread].ComputeStageInput(images.GetView(i, 1), stage, out + i * size);
  });
}

}  // namespace pcanet
