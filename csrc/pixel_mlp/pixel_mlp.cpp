// What pixel_mlp does on every backend: cut each layer's weights into its parts, and pack them.
#include "pixel_mlp/pixel_mlp.h"

#include "common/kernels.h"

namespace topofast {
namespace {

// Collects the packing jobs of one call. A part that a layer lacks becomes an empty job.
class Parts {
 public:
  void add(bool wanted, Pack job) { jobs_[count_++] = wanted ? job : Pack{}; }

  // Four parts must have been added for each layer, in the order of PackedLayer.
  PackedLayers pack(const Context& context, Precision precision) {
    pack_all(context, precision, jobs_, count_);
    PackedLayers packed{};
    for (int i = 0; i < count_; i += 4) {
      packed.of[i / 4] = {jobs_[i].target, jobs_[i + 1].target,
                          static_cast<float*>(jobs_[i + 2].target),
                          static_cast<float*>(jobs_[i + 3].target)};
    }
    return packed;
  }

 private:
  Pack jobs_[4 * kMaxLayers];
  int count_ = 0;
};

}  // namespace

void pixel_mlp_forward(const Context& context, const MlpForward& call) {
  const Mlp& mlp = call.mlp;
  if (call.query.count == 0) return;
  Parts parts;
  for (int l = 0; l < mlp.count; ++l) {
    const Layer& layer = mlp.layers[l];
    const int stride = layer.hidden + layer.inputs;
    const float* input = layer.weight + layer.hidden;
    parts.add(layer.hidden, {layer.weight, layer.hidden, layer.width, 1, stride, nullptr});
    parts.add(layer.inputs > 1 && !call.depths,
              {input, mlp.channels, layer.width, 1, stride, nullptr});
    parts.add(true, {layer.bias, 0, layer.width, 0, 1, nullptr});
    parts.add(layer.inputs, {layer.weight + stride - 1, 0, layer.width, 0, stride, nullptr});
  }
  context.kernels->mlp_forward(context, call, parts.pack(context, mlp.precision));
}

void pixel_mlp_backward(const Context& context, const MlpBackward& call) {
  const Mlp& mlp = call.mlp;
  if (call.query.count == 0) return;
  Parts parts;
  for (int l = 0; l < mlp.count; ++l) {
    const Layer& layer = mlp.layers[l];
    const int stride = layer.hidden + layer.inputs;
    parts.add(layer.hidden, {layer.weight, layer.width, layer.hidden, stride, 1, nullptr});
    parts.add(layer.inputs && call.grad_input,
              {layer.weight + layer.hidden, layer.width, layer.inputs, stride, 1, nullptr});
    parts.add(false, {});
    parts.add(false, {});
  }
  context.kernels->mlp_backward(context, call, parts.pack(context, mlp.precision));
  if (call.grad_features || call.grad_projected) context.kernels->sample_backward(context, call);
}

}  // namespace topofast
