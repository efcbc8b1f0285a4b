# Powers of two and activations. The polynomials are minimax fits.
# `rough` ones are good to 1e-4, for results that are then rounded to 8 bits; the others to 1e-7.
from libc.math cimport M_LOG2E

from raytok._kernels.floats cimport (
    floats, fraction, larger, magnitude, smaller, splat, times_power,
)


cdef enum Activation:
    IDENTITY
    GELU
    GELU_TANH
    RELU
    SILU


cdef inline floats power_in_range(floats x, bint rough) noexcept nogil:
    """2 ** x, for x from -126 to 126."""
    cdef floats f = fraction(x), p
    if rough:
        p = splat(0.0780248121) * f + splat(0.226067448)
        p = p * f + splat(0.695833051)
        p = p * f + splat(0.999925311)
    else:
        p = splat(0.00187757886) * f + splat(0.00898934225)
        p = p * f + splat(0.0558263083)
        p = p * f + splat(0.240153624)
        p = p * f + splat(0.693153071)
        p = p * f + splat(0.999999925)
    return times_power(p, x)


cdef inline floats power_of_two(floats x, bint rough) noexcept nogil:
    """For x up to 126. The floor keeps later products clear of slow subnormal numbers."""
    return power_in_range(larger(splat(-64), x), rough)


cdef inline floats gelu(floats x, bint rough) noexcept nogil:
    """max(x, 0) - |x| * P(Z > |x|), with a polynomial for the logarithm of that tail."""
    cdef floats a = smaller(splat(6), magnitude(x)), p
    if rough:
        p = splat(-0.0269577267) * a + splat(-0.490766471)
        p = p * a + splat(-1.13826922)
        p = p * a + splat(-1.00074317)
    else:
        p = splat(2.90412289e-05) * a + splat(-0.000732311927)
        p = p * a + splat(0.00795374789)
        p = p * a + splat(-0.0532050507)
        p = p * a + splat(-0.458934868)
        p = p * a + splat(-1.15114493)
        p = p * a + splat(-0.999999098)
    return larger(splat(0), x) - a * power_in_range(p, rough)


cdef inline floats times_sigmoid(floats x, floats argument, bint rough) noexcept nogil:
    return x / (splat(1) + power_of_two(smaller(splat(64), argument * splat(-M_LOG2E)), rough))


cdef inline floats activate(floats x, Activation activation, bint rough) noexcept nogil:
    if activation == GELU:
        return gelu(x, rough)
    if activation == GELU_TANH:
        return times_sigmoid(x, x * (splat(0.0713548163) * x * x + splat(1.59576912)), rough)
    if activation == RELU:
        return larger(splat(0), x)
    if activation == SILU:
        return times_sigmoid(x, x, rough)
    return x
