// The Python module. Only this file knows pybind11, and nothing knows torch: memory arrives as
// addresses, which topofast/ops has checked.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <array>
#include <tuple>

#include "common/backends.h"

namespace py = pybind11;
using namespace topofast;

namespace {

// An integer from Python that becomes whichever pointer is wanted. Zero is null.
struct Address {
  uintptr_t value;

  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(value);
  }
};

}  // namespace

template <>
struct pybind11::detail::type_caster<Address> {
  PYBIND11_TYPE_CASTER(Address, const_name("int"));

  bool load(handle source, bool convert) {
    make_caster<uintptr_t> integer;
    if (!integer.load(source, convert)) return false;
    value.value = cast_op<uintptr_t>(integer);
    return true;
  }
};

namespace {

// Arguments come as plain tuples, in the order of the structs' members: a bound class would cost a
// microsecond to make, in calls that may take five.
template <class Struct, class Tuple>
Struct from(const Tuple& members) {
  return std::apply([](const auto&... member) { return Struct{member...}; }, members);
}

using Size = int64_t;
using CsrTuple = std::tuple<Address, Address, Address, int, int>;
using LayerTuple = std::tuple<Address, Address, int, int, int, Address, Address, Address>;
using MlpTuple = std::tuple<std::vector<LayerTuple>, int, float, float, int, Address>;
using QueryTuple =
    std::tuple<Address, Address, Address, Size, Size, Size, Size, int, int, Size, Size, Size>;
using ContextTuple = std::tuple<int, int, Address, bool, py::object>;

Mlp to_mlp(const MlpTuple& members) {
  const auto& [layers, channels, slope, depth_scale, precision, input] = members;
  if (layers.empty() || layers.size() > kMaxLayers)
    throw py::value_error("too many layers, or none");
  Mlp mlp{{}, int(layers.size()), channels, slope, depth_scale, Precision(precision), input};
  for (int l = 0; l < mlp.count; ++l) mlp.layers[l] = from<Layer>(layers[l]);
  return mlp;
}

// Runs an op without the GIL. The last of the context's members maps a size to an address.
template <class Call>
void run(const Kernels& kernels, ContextTuple& members, void (*op)(const Context&, const Call&),
         const Call& call) {
  auto& [threads, device, stream, deterministic, allocate] = members;
  const auto allocator = [](void* owner, size_t bytes) -> void* {
    const py::gil_scoped_acquire gil;
    return (*static_cast<py::object*>(owner))(bytes).cast<Address>();
  };
  const Context context{&kernels, threads, device, stream, deterministic, allocator, &allocate};
  const py::gil_scoped_release no_gil;
  op(context, call);
}

// Faulting fresh memory in 4 kB at a time takes longer than most kernels take to fill it.
void prefer_huge_pages([[maybe_unused]] Address start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t first = (start.value + kHuge - 1) & -kHuge, end = (start.value + bytes) & -kHuge;
  if (first < end) madvise(Address{first}, end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace

PYBIND11_MODULE(TF_MODULE, module) {
  py::class_<Kernels>(module, "Kernels", py::module_local())
      .def_readonly("name", &Kernels::name)
      .def_readonly("bfloat16", &Kernels::bfloat16)
      .def_readonly("float16", &Kernels::float16)
      .def_property_readonly("has_gram", [](const Kernels& self) { return self.gram != nullptr; })
      .def("pixel_mlp_forward",
           [](const Kernels& self, ContextTuple context, const MlpTuple& mlp,
              const QueryTuple& query, bool occupancy, Address outputs, Address depths,
              Address slopes) {
             run(self, context, pixel_mlp_forward,
                 {to_mlp(mlp), from<Query>(query), occupancy, outputs, depths, slopes});
           })
      .def("pixel_mlp_backward",
           [](const Kernels& self, ContextTuple context, const MlpTuple& mlp,
              const QueryTuple& query, Address grad_logits, Address grad_input,
              Address grad_features, Address grad_projected) {
             run(self, context, pixel_mlp_backward,
                 {to_mlp(mlp), from<Query>(query), grad_logits, grad_input, grad_features,
                  grad_projected});
           })
      .def("cheb_conv",
           [](const Kernels& self, ContextTuple context, const CsrTuple& laplacian, Address x,
              Address weight, std::array<Size, 3> strides, Address bias, Address shortcut,
              Address y, Address later_terms, bool keep_last, Address forward_x,
              Address grad_weight, Size batch, std::array<int, 3> shape, float slope) {
             run(self, context, cheb_conv,
                 {from<Csr>(laplacian), x, weight, strides[0], strides[1], strides[2], bias,
                  shortcut, y, later_terms, keep_last, forward_x, grad_weight, batch, shape[0],
                  shape[1], shape[2], slope});
           })
      .def("resample",
           [](const Kernels& self, ContextTuple context, const CsrTuple& matrix, Address x,
              Address y, Size batch, int channels) {
             run(self, context, resample, {from<Csr>(matrix), x, nullptr, y, batch, channels, 1});
           })
      .def("laplacian",
           [](const Kernels& self, ContextTuple context, const CsrTuple& neighbours,
              Address offsets, Address energy, Address gradient, Size batch, int channels) {
             run(self, context, self.laplacian,
                 {from<Csr>(neighbours), offsets, energy, gradient, batch, channels});
           })
      .def("solve",
           [](const Kernels& self, ContextTuple context, const CsrTuple& matrix,
              const CsrTuple& transpose, Address bounds, Address weights, Address normals,
              Address targets, Address x, float stiffness, float grip, int steps, float lowest) {
             run(self, context, solve,
                 {from<Csr>(matrix), from<Csr>(transpose), bounds, weights, normals, targets, x,
                  stiffness, grip, steps, lowest});
           })
      .def("gram",
           [](const Kernels& self, ContextTuple context,
              const std::tuple<Address, Address, Address, Size, Size, Size, Size, int, int>& call) {
             run(self, context, self.gram, from<Gram>(call));
           });

  module.def("prefer_huge_pages", prefer_huge_pages);
  module.attr("cpu") = py::cast(cpu_backends(), py::return_value_policy::reference);
  module.attr("cuda") = py::cast(cuda_backend(), py::return_value_policy::reference);
  module.attr("source_digest") = TF_SOURCE_DIGEST;
}
