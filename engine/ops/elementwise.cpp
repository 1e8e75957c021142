#include "engine/ops/operand.h"
#include "kernels/patterns.h"

namespace conmatch {
namespace {

template <class Function>
Tensor evaluate(const char* op, const Value& a, const Value& b) {
  require(a.tensor || b.tensor, op, ": one argument must be a tensor");
  const bool a_leads = a.tensor && (!b.tensor || a.tensor.elements() >= b.tensor.elements());
  const Tensor& larger = a_leads ? a.tensor : b.tensor;
  Tensor y = larger.empty(larger.shape());
  for_each(y.backend(), y.elements(),
           Apply<Function>{operand(op, a, y.shape()), operand(op, b, y.shape()), y.data()});
  return y;
}

template <class Function>
Tensor differentiable(const char* op, const Value& a, const Value& b) {
  return record(evaluate<Function>(op, a, b), {a.tensor, b.tensor}, [=](Backward& back) {
    const Tensor dy = back.dy();
    for_each(dy.backend(), dy.elements(),
             ApplyGrad<Function>{operand(op, a, dy.shape()), operand(op, b, dy.shape()), dy.data(),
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
  return record(evaluate<Add>("add", a, b), {a.tensor, b.tensor}, [](Backward& back) {
    back.pass(0, back.dy());
    back.pass(1, back.dy());
  });
}

Tensor operator-(const Value& a, const Value& b) { return differentiable<Subtract>("subtract", a, b); }

Tensor operator*(const Value& a, const Value& b) {
  // Most loss weights are 1.
  if (!a.tensor && a.number == 1 && b.tensor.type() == DType::kF32) return b.tensor;
  return differentiable<Multiply>("multiply", a, b);
}

Tensor operator/(const Value& a, const Value& b) { return differentiable<Divide>("divide", a, b); }
Tensor maximum(const Value& a, const Value& b) { return differentiable<Maximum>("maximum", a, b); }
Tensor operator>=(const Value& a, const Value& b) { return evaluate<AtLeast>("compare", a, b); }
Tensor equal(const Value& a, const Value& b) { return evaluate<Equal>("equal", a, b); }
Tensor square_root(const Tensor& x) { return differentiable<SquareRoot>("square_root", x, 0); }
Tensor sigmoid(const Tensor& x) { return differentiable<Sigmoid>("sigmoid", x, 0); }

Tensor binary_cross_entropy(const Value& target, const Tensor& logit) {
  return differentiable<BinaryCrossEntropy>("binary_cross_entropy", target, logit);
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
