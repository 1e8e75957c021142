#include "engine/ops/operand.h"
#include "kernels/patterns.h"

namespace conmatch {
namespace {

// Two arguments, of which the smaller has been spread to the shape of the larger.
struct Pair {
  const char* op;
  Value a, b;
  Shape shape;

  Pair(const char* op, Value first, Value second) : op(op), a(std::move(first)), b(std::move(second)) {
    require(a.tensor || b.tensor, op, ": one argument must be a tensor");
    const auto size = [](const Tensor& x) { return std::pair(x ? x.elements() : 0, x.shape().size()); };
    shape = (size(a.tensor) >= size(b.tensor) ? a : b).tensor.shape();
    for (Tensor* x : {&a.tensor, &b.tensor}) {
      if (*x && x->shape() != shape && (x->elements() > 1 || !is_constant(*x))) *x = spread(op, *x, shape);
    }
  }

  template <class Function>
  Tensor evaluate() const {
    Tensor y = (a.tensor ? a : b).tensor.empty(shape);
    for_each(y.backend(), y.elements(),
             Apply<Function>{operand(op, a, shape), operand(op, b, shape), y.data()});
    return y;
  }
};

template <class Function>
Tensor differentiable(const Pair& p) {
  return record(p.evaluate<Function>(), {p.a.tensor, p.b.tensor}, [p](Backward& back) {
    const Tensor dy = back.dy();
    for_each(dy.backend(), dy.elements(),
             ApplyGrad<Function>{operand(p.op, p.a, p.shape), operand(p.op, p.b, p.shape), dy.data(),
                                 back.dx(0).data(), back.dx(1).data()});
  });
}

void convert_into(const Tensor& from, const Tensor& to) {
  with_real_type(from.type(), [&]<class From>(From) {
    with_real_type(to.type(), [&]<class To>(To) {
      for_each(to.backend(), to.elements(), Convert<From, To>{from.data<From>(), to.data<To>()});
    });
  });
}

}  // namespace

Tensor operator+(const Value& a, const Value& b) {
  const Pair p("add", a, b);
  return record(p.evaluate<Add>(), {p.a.tensor, p.b.tensor}, [](Backward& back) {
    back.pass(0, back.dy());
    back.pass(1, back.dy());
  });
}

Tensor operator-(const Value& a, const Value& b) { return differentiable<Subtract>({"subtract", a, b}); }

Tensor operator*(const Value& a, const Value& b) {
  // Most loss weights are 1.
  if (!a.tensor && a.number == 1 && b.tensor.type() == DType::kF32) return b.tensor;
  return differentiable<Multiply>({"multiply", a, b});
}

Tensor operator/(const Value& a, const Value& b) { return differentiable<Divide>({"divide", a, b}); }
Tensor maximum(const Value& a, const Value& b) { return differentiable<Maximum>({"maximum", a, b}); }
Tensor minimum(const Value& a, const Value& b) { return differentiable<Minimum>({"minimum", a, b}); }
Tensor operator>=(const Value& a, const Value& b) { return Pair("compare", a, b).evaluate<AtLeast>(); }
Tensor equal(const Value& a, const Value& b) { return Pair("equal", a, b).evaluate<Equal>(); }
Tensor square_root(const Tensor& x) { return differentiable<SquareRoot>({"square_root", x, 0}); }
Tensor exponential(const Tensor& x) { return differentiable<Exp>({"exponential", x, 0}); }
Tensor logarithm(const Tensor& x) { return differentiable<Log>({"logarithm", x, 0}); }
Tensor sigmoid(const Tensor& x) { return differentiable<Sigmoid>({"sigmoid", x, 0}); }

Tensor binary_cross_entropy(const Value& target, const Tensor& logit) {
  return differentiable<BinaryCrossEntropy>({"binary_cross_entropy", target, logit});
}

Tensor spread(const char* op, const Tensor& x, const Shape& shape) {
  const int rows = x.elements() == 1 ? 1 : shape.front(), cols = static_cast<int>(shape.elements() / rows);
  const bool is_column = x.elements() == 1 || x.shape() == Shape{rows, 1};
  require(is_column || x.shape() == Shape{cols}, op, ": ", x.shape(), " does not go with ", shape);
  const Tensor y = x.empty(shape);
  for_cells(y.backend(), rows, cols, Spread{x.data(), is_column ? 1 : 0, is_column ? 0 : 1, cols, y.data()});
  return record(y, {x}, [=, before = x.shape()](Backward& back) {
    const Tensor dy = back.dy().view(0, {rows, cols});
    back.pass(0, (is_column ? row_sum(dy) : column_sum(dy)).view(0, before));
  });
}

Tensor convert(const Tensor& x, DType type) {
  if (x.type() == type) return x;
  const Tensor y = x.empty(x.shape(), type);
  convert_into(x, y);
  return record(y, {x}, [](Backward& back) { convert_into(back.dy(), back.dx(0)); });
}

Tensor filled(Device& device, const Shape& shape, float value) {
  Tensor y = Tensor::empty(device, shape);
  for_each(y.backend(), y.elements(),
           Apply<Add>{operand("fill", value, shape), operand("fill", 0, shape), y.data()});
  return y;
}

Tensor add_gradients(const Tensor& a, const Tensor& b) {
  require_shape("add_gradients", b, a.shape());
  Tensor sum = a.empty_like();
  with_real_type(a.type(), [&]<class T>(T) {
    for_each(a.backend(), a.elements(), Accumulate<T>{a.data<T>(), b.data<T>(), sum.data<T>()});
  });
  return sum;
}

}  // namespace conmatch
