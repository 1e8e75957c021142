#include "engine/ops/maps.h"

#include "kernels/functors/maps.h"
#include "kernels/patterns.h"

namespace conmatch {
namespace {

MapSize size_of_map(const char* op, const Tensor& x) {
  require_rank(op, x, 4);
  return {x.shape()[1], x.shape()[2]};
}

Windows windows_on(const char* op, const Tensor& x, int size, int stride, int offset) {
  const MapSize in = size_of_map(op, x);
  const auto count = [&](int side) { return (side - 2 * offset - size + stride) / stride; };
  return {in, {count(in.height), count(in.width)}, x.cols(), size, stride, offset};
}

template <class T>
Branch<T> branch_of(const Addend& addend, const Tensor& weight) {
  const Tensor& x = addend.values;
  if (addend.affine) require_shape("add_up", addend.affine, {2, x.cols()});
  if (weight) require_shape("add_up", weight, {x.shape().front()});
  return {x.data<T>(), addend.affine.data(), weight.data(), x.cols(), x.rows() / x.shape().front()};
}

template <class T, int kBranches>
void sum_branches(const std::vector<Addend>& addends, float slope, const Tensor& y) {
  AddUp<T, kBranches> f{{}, slope, y.data<T>()};
  for (int k = 0; k < kBranches; ++k) f.branches[k] = branch_of<T>(addends[k], addends[k].weight);
  for_cells(y.backend(), y.rows(), y.cols(), f);
}

Tensor diagonals(const Tensor& x, const Windows& w) {
  const Tensor y = x.empty({x.shape()[0], w.out.height, w.out.width, w.size * x.cols()}, x.type());
  with_real_type(x.type(), [&]<class T>(T) {
    for_cells(x.backend(), int64_t{y.rows()} * w.size, x.cols(), Diagonals<T>{w, x.data<T>(), y.data<T>()});
  });
  return record(y, {x}, [w](Backward& back) {
    const Tensor dx = back.dx(0);
    with_real_type(dx.type(), [&]<class T>(T) {
      for_cells(dx.backend(), dx.rows(), dx.cols(), DiagonalsGrad<T>{w, back.dy().data<T>(), dx.data<T>()});
    });
  });
}

}  // namespace

Tensor add_up(const std::vector<Addend>& addends, float slope) {
  require(addends.size() == 2 || addends.size() == 3, "add_up: expected 2 or 3 branches, got ",
          addends.size());
  const Tensor y = addends.front().values.empty_like();
  std::vector<Tensor> inputs;
  for (const Addend& addend : addends) {
    require_shape("add_up", addend.values, y.shape());
    inputs.insert(inputs.end(), {addend.values, addend.affine});
  }
  with_real_type(y.type(), [&]<class T>(T) {
    (addends.size() == 2 ? sum_branches<T, 2> : sum_branches<T, 3>)(addends, slope, y);
  });
  return record(y, inputs, [=](Backward& back) {
    for (int x = 0; const Addend& addend : addends) {
      const Tensor dx = back.wants(x) ? back.dx(x) : y.empty_like();
      const Tensor d_affine = back.wants(x + 1) ? back.dx(x + 1) : y.empty({2, y.cols()});
      with_real_type(y.type(), [&]<class T>(T) {
        sum_columns(y.backend(), y.rows(), y.cols(),
                    AddUpGrad<T>{{d_affine.data(), y.cols()},
                                 branch_of<T>(addend, addend.backward_weight),
                                 slope,
                                 y.data<T>(),
                                 back.dy().data<T>(),
                                 dx.data<T>()});
      });
      x += 2;
    }
  });
}

Tensor max_pool(const Tensor& x, int window) {
  require(window == 2 || window == 3, "max_pool: expected a window of 2 or 3, got ", window);
  const Windows w = windows_on("max_pool", x, window, 2, 2 - window);
  const Tensor y = x.empty({x.shape()[0], w.out.height, w.out.width, x.cols()}, x.type());
  const Tensor winners = x.empty(y.shape(), DType::kU8);
  with_real_type(x.type(), [&]<class T>(T) {
    for_cells(x.backend(), y.rows(), y.cols(),
              MaxPool<T>{w, x.data<T>(), y.data<T>(), winners.data<uint8_t>()});
  });
  return record(y, {x}, [w, winners](Backward& back) {
    const Tensor dx = back.dx(0);
    with_real_type(dx.type(), [&]<class T>(T) {
      for_cells(dx.backend(), dx.rows(), dx.cols(),
                MaxPoolGrad<T>{w, back.dy().data<T>(), winners.data<uint8_t>(), dx.data<T>()});
    });
  });
}

Tensor crop_border(const Tensor& x) { return diagonals(x, windows_on("crop_border", x, 1, 1, 1)); }
Tensor stack_diagonals(const Tensor& x) { return diagonals(x, windows_on("stack_diagonals", x, 2, 2, 0)); }

Tensor turn(const Tensor& images, const Tensor& turns) {
  const MapSize map = size_of_map("turn", images);
  require(map.height == map.width, "turn: expected square images, got ", images.shape());
  require_shape("turn", turns, {images.shape()[0]});
  Tensor y = images.empty_like();
  with_real_type(y.type(), [&]<class T>(T) {
    for_cells(y.backend(), y.rows(), y.cols(),
              Turn<T>{map, y.cols(), turns.data<int>(), images.data<T>(), y.data<T>()});
  });
  return y;
}

}  // namespace conmatch
