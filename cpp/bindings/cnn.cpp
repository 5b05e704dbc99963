// Bindings for the CNN: layer shapes, the forward and backward passes, and the optimizer.
#include "kernels/cnn/cnn.hpp"

#include "images.hpp"

namespace pcanet {
namespace {

using Shape = std::array<Index, 3>;  // channels, height, width

LayerPlan MakeLayer(LayerType type, Shape input_shape, Index units, Index side, bool same) {
  const ActivationShape input = {input_shape[0], ToSize({input_shape[1], input_shape[2]})};
  const Size window = ToSize({side, side});
  const double n_inputs =
      double(input.channels) * double(input.size.height) * double(input.size.width);
  Require(input.channels > 0 && units > 0, "has no units or no input channels");
  Require(n_inputs * double(units) * double(side) * double(side) < 1e18,
          "is too large (inputs * units * window^2 must be below 1e18)");
  const bool is_padded = type == LayerType::kConvolution && same;
  Require(is_padded || (side <= input.size.height && side <= input.size.width),
          "does not fit its input");
  return LayerPlan::Create(type, input, units, window, same);
}

std::unique_ptr<Cnn> MakeCnn(std::vector<LayerPlan> layers, std::vector<double> means,
                             std::vector<double> scales, Activation dense_activation,
                             Pooling pooling, Loss loss, double label_smoothing, int n_threads) {
  Require(!layers.empty() && layers.back().type == LayerType::kDense,
          "the last layer must be dense");
  Require(std::ssize(means) == layers[0].input.channels && means.size() == scales.size(),
          "means and scales must have one value for each input channel");
  Require(n_threads > 0, "n_threads must be positive");
  ActivationShape current_shape = layers[0].input;
  for (LayerPlan& layer : layers) {
    Require(layer.input == current_shape,
            "each layer's input_shape must equal the previous layer's output_shape");
    current_shape = layer.output;
    if (layer.type == LayerType::kDense) layer.activation = dense_activation;
    layer.pooling = pooling;
    layer.pooling.window = layer.pooling.stride = layer.window;
  }
  layers.back().activation = Activation::kNone;
  return std::make_unique<Cnn>(CnnPlan{layers, means, scales, loss, label_smoothing}, n_threads);
}

ImageBatch ValidateCnnImages(const Cnn& cnn, const Array<float>& parameters,
                             const py::array& batch) {
  const ActivationShape input = cnn.plan.layers[0].input;
  RequireShape(parameters, {cnn.plan.n_parameters()});
  RequireShape(batch, {batch.shape(0), input.size.height, input.size.width, input.channels});
  return ToImageBatch(batch);
}

void PyCnnForward(Cnn& cnn, Array<float> parameters, py::array batch, Index layer,
                  Array<float> out) {
  const ImageBatch images = ValidateCnnImages(cnn, parameters, batch);
  RequireShape(out, {images.count, cnn.plan.layers.at(layer).output.count()});
  float* values = out.mutable_data();
  RunWithoutGil([&] { cnn.Forward(parameters.data(), images, layer, values); });
}

std::pair<double, Index> PyComputeCnnLoss(Cnn& cnn, Array<float> parameters, py::array batch,
                                          Array<int32_t> labels) {
  const ImageBatch images = ValidateCnnImages(cnn, parameters, batch);
  RequireShape(labels, {images.count});
  const BatchTotals totals =
      RunWithoutGil([&] { return cnn.ComputeLoss(parameters.data(), images, labels.data()); });
  return {totals.loss, totals.n_correct};
}

std::pair<double, Index> PyComputeCnnGradient(Cnn& cnn, Array<float> parameters, py::array batch,
                                              Array<int32_t> labels, uint64_t seed,
                                              Array<float> out) {
  const ImageBatch images = ValidateCnnImages(cnn, parameters, batch);
  RequireShape(labels, {images.count});
  RequireShape(out, {parameters.size()});
  float* gradient = out.mutable_data();
  const BatchTotals totals = RunWithoutGil([&] {
    return cnn.ComputeGradient(parameters.data(), images, labels.data(), seed, gradient);
  });
  return {totals.loss, totals.n_correct};
}

void PyAdamStep(Array<float> gradient, Index step, double rate, double decay, Array<float> moments,
                Array<float> parameters, int n_threads) {
  RequireShape(parameters, {gradient.size()});
  RequireShape(moments, {2, gradient.size()});
  float *moment_data = moments.mutable_data(), *values = parameters.mutable_data();
  RunWithoutGil([&] {
    AdamStep(gradient.data(), gradient.size(), step, float(rate), float(decay), moment_data, values,
             n_threads);
  });
}

}  // namespace

void BindCnn(py::module_& module) {
  py::enum_<LayerType>(module, "LayerType", py::module_local())
      .value("convolution", LayerType::kConvolution)
      .value("pooling", LayerType::kPooling)
      .value("dense", LayerType::kDense);
  py::enum_<Activation>(module, "Activation", py::module_local())
      .value("relu", Activation::kRelu)
      .value("sigmoid", Activation::kSigmoid);
  py::enum_<Loss>(module, "Loss", py::module_local())
      .value("cross_entropy", Loss::kCrossEntropy)
      .value("squared_error", Loss::kSquaredError);
  py::class_<LayerPlan>(module, "LayerPlan", py::module_local())
      .def(py::init(&MakeLayer), "layer_type"_a, "input_shape"_a, "units"_a, "window"_a,
           "same_padding"_a)
      .def_property_readonly("fan_in", &LayerPlan::fan_in)
      .def_property_readonly("n_parameters", &LayerPlan::n_parameters)
      .def_property_readonly("output_shape", [](const LayerPlan& layer) {
        return py::make_tuple(layer.output.channels, layer.output.size.height,
                              layer.output.size.width);
      });
  py::class_<Cnn>(module, "Cnn", py::module_local())
      .def(py::init(&MakeCnn), "layers"_a, "means"_a, "scales"_a, "dense_activation"_a, "pooling"_a,
           "loss"_a, "label_smoothing"_a, "n_threads"_a);
  DefineWithoutConversion(module, "cnn_forward", PyCnnForward, "cnn", "parameters", "batch",
                          "layer", "out");
  DefineWithoutConversion(module, "cnn_compute_loss", PyComputeCnnLoss, "cnn", "parameters",
                          "batch", "labels");
  DefineWithoutConversion(module, "cnn_gradient", PyComputeCnnGradient, "cnn", "parameters",
                          "batch", "labels", "seed", "out");
  DefineWithoutConversion(module, "adam_step", PyAdamStep, "gradient", "step", "learning_rate",
                          "weight_decay", "moments", "parameters", "n_threads");
}

}  // namespace pcanet
