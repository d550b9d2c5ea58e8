"""Products, diagonals, decompositions and transforms."""

import functools

import numpy as np

from tests.recorder import PADDLE_2, Op, Steps, case

Op2 = functools.partial(Op, paddle=PADDLE_2)


@case
def products(draw):
    f, rows = draw.floats, draw.sequences([2, 1], 4)
    yield Op("mul", X=rows, Y=f(2, 2, 3), y_num_col_dims=2, grad="X Y")
    yield Op("fc", Input=rows, W=f(4, 2), Bias=f(2), activation_type="relu")
    yield Op("matmul", X=rows, Y=f(2, 4), transpose_Y=True, alpha=0.5, grad="X Y")
    yield Op("matmul", X=rows.array, Y=rows, transpose_X=True, grad="X Y")
    yield Op("matmul", X=f(3), Y=f(3), grad="X Y")
    yield Op("matmul", X=f(3), Y=f(2), transpose_X=True, transpose_Y=True)
    yield Op("matmul", X=f(2, 2, 4), Y=f(2, 4, 3), head_number=2)
    yield Op2("matmul", X=f(3), Y=f(3))
    yield Op2("matmul_v2", X=f(2, 1, 3, 2), Y=f(3, 3, 2), trans_x=True)
    yield Op2("matmul_v2", X=f(2, 1, 3), Y=f(2, 3), trans_y=True, grad="X Y")
    yield Op2("matmul_v2", X=f(3), Y=f(3), grad="X Y")
    yield Op("bmm", X=f(2, 2, 3), Y=f(2, 3, 1), grad="X Y")
    yield Op("dot", X=rows, Y=f(3, 4), grad="X Y")
    yield Op2("dot", X=f(2, 3), Y=f(2, 3), grad="X Y")
    yield Op2("mv", X=f(2, 3), Vec=f(3), grad="X Vec")
    yield Op("addmm", Input=f(1, 2), X=f(2, 3), Y=f(3, 2), Alpha=0.5, Beta=2.0, grad="Input X Y")
    yield Op2("multi_dot", X=[f(2), f(2, 3), f(3, 2)], grad="X")
    yield Op("kron", X=f(2), Y=f(2, 3), grad="X Y")
    yield Op("cross", X=f(2, 3, 3), Y=f(2, 3, 3), dim=draw.choice(None, -1), grad="X Y")
    caches = "Out InnerCache*2? XShape*2?"
    yield Op2("einsum", Operands=[f(2, 2, 3), f(3, 2)], equation="...j,jk->k...", outputs=caches)
    tensors = {"X": rows, "Y": f(3, 2), "Weight": f(2, 4, 2), "Bias": f(1, 2)}
    yield Op("bilinear_tensor_product", grad="X Y Weight Bias", **tensors)
    yield Op("fsp", X=f(2, 2, 2, 3), Y=f(2, 3, 2, 3), grad="X Y")
    layers = {"W": [f(4, 3), f(3, 2)], "Bias": [f(1, 3), f(1, 2)]}
    yield Op("fusion_repeated_fc_relu", X=rows, outputs="Out ReluOut*1", **layers)
    yield Op("fusion_squared_mat_sub", X=f(2, 3), Y=f(3, 2), scalar=0.5)


@case
def diagonals(draw):
    f, offset = draw.floats, draw.int(-1, 2)
    yield Op("eye", num_rows=2, num_columns=draw.choice(-1, 3), dtype=3)
    yield Op("diag", Diagonal=f(3))
    yield Op2("diag_v2", X=f(2), offset=offset, padding_value=2.0, grad="X")
    yield Op2("diag_v2", X=f(2, 3), offset=offset, grad="X")
    yield Op("diag_embed", Input=f(2, 2), offset=1, dim1=2, dim2=0)
    yield Op2("diagonal", Input=f(3, 2, 3), offset=offset, axis1=2, axis2=0, grad="Input")
    yield Op("trace", Input=f(2, 3, 3), offset=offset, grad="Input")
    yield Op2("trace", Input=f(2, 3), offset=offset, grad="Input")
    yield Op2("fill_diagonal", X=f(7, 3), value=2.0, offset=offset, wrap=draw.bool(), grad="X")
    yield Op2("fill_diagonal_tensor", X=f(2, 3, 3), Y=f(3, 2), dim1=0, dim2=2, offset=1, grad="X")
    yield Op2("fill_diagonal_tensor", X=f(3, 4), Y=f(1, 3))
    yield Op("tril_triu", X=f(2, 3, 3), diagonal=offset, lower=draw.bool(), grad="X")
    yield Op2("tril_indices", rows=3, cols=2, offset=offset)
    yield Op2("triu_indices", row=3, col=4, offset=offset, dtype=2)


@case
def linalg(draw):
    x = draw.floats(2, 3, 3, dtype="float64") + 2 * np.eye(3)
    y, positive = draw.floats(2, 3, 2, dtype="float64"), x @ x.swapaxes(1, 2)
    yield Op2("inverse", Input=x, grad="Input")
    yield Op2("matrix_power", X=x, n=draw.choice(-2, 0, 3), grad="X")
    yield Op2("determinant", Input=x[0], grad="Input")
    yield Op2("slogdeterminant", Input=x, grad="Input")
    yield Op2("slogdeterminant", Input=x[0])
    yield Op2("cholesky", X=positive, upper=draw.bool(), grad="X")
    yield Op2("solve", X=x, Y=draw.choice(y, y[..., 0]), grad="X Y")
    flags = {name: draw.bool() for name in ["upper", "transpose", "unitriangular"]}
    yield Op2("triangular_solve", X=x[0], Y=y, **flags)
    yield Op2("triangular_solve", X=x, Y=y, grad="X Y")
    yield Op2("cholesky_solve", X=y, Y=np.triu(x), upper=True, grad="X Y")
    yield Op2("qr", X=y, grad="X")
    yield Op2("svd", X=y, outputs="S", grad="X")
    yield Op2("eigh", X=positive[0], outputs="Eigenvalues", UPLO="U", grad="X")
    yield Op2("eigvalsh", X=x, outputs="Eigenvalues", UPLO=draw.choice("L", "U"))
    yield Op2("eig", X=x, outputs="Eigenvalues")
    yield Op2("eigvals", X=x)
    yield Op2("matrix_rank", X=y @ y.swapaxes(1, 2))
    yield Op2("matrix_rank", X=x[0], tol=2.0, use_default_tol=False)
    yield Op2("lu", X=x[:, ::-1].copy(), outputs="Out Pivots Infos")
    yield Op2("lu_unpack", X=y, Pivots=np.int32([[3, 3], [2, 3]]), grad="X")


@case
def spectra(draw):
    x = draw.floats(3, 6)
    z = (x + 1j * draw.floats(3, 6)).astype("complex64")
    yield Op2("complex", X=x, Y=x[0])
    yield Op2("as_complex", X=x[:, :2].copy())
    for name in ["as_real", "real", "imag", "conj", "angle", "abs"]:
        yield Op2(name, X=z)
    for forward in [True, False]:
        scale = draw.choice("forward", "backward", "ortho")
        options = {"axes": [0, 1], "normalization": scale, "forward": forward}
        yield Op2("fft_c2c", X=z, **options)
        yield Op2("fft_r2c", X=x, onesided=draw.bool(), **options)
        yield Op2("fft_c2r", X=z, last_dim_size=draw.choice(0, 11), **options)
    for axis in [0, -1]:
        yield Op2("frame", X=x, frame_length=2, hop_length=2, axis=axis, grad="X")
        yield Op2("overlap_add", X=draw.floats(3, 4, 2), hop_length=2, axis=axis, grad="X")
    options = {"n_fft": 4, "hop_length": 1, "normalized": draw.bool(), "onesided": True}
    yield Op2("stft", X=x, Window=draw.floats(4), **options)


@case
def complex_gradients(draw):
    def build(paddle):
        x = paddle.static.data("x", [4, 2])
        x.stop_gradient = False
        z = paddle.as_complex(x)
        spectrum = paddle.fft.fft(z)
        loss = (paddle.abs(spectrum) + paddle.imag(spectrum * z)).sum()
        return paddle.static.gradients(loss, [x, z])

    yield Steps(build, [{"x": draw.floats(4, 2)}], paddle=PADDLE_2)
