"""An accelerator made of CPU tensors, which keeps CUDA's rules about what may meet what.

Importing this takes PyTorch's one spare device type for the whole process. `install` then gives
ktfast kernels there: the CPU's, or the emulator's.
"""

from collections import Counter
from contextlib import nullcontext

import torch
from torch.utils import _foreach_utils, _pytree
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from ktfast.ops.kernels import backends

_setup_privateuseone_for_python_backend("pretend")
DEVICE, aten = torch.device("pretend", 0), torch.ops.aten
COPIES = {"_to_copy", "copy_"}
INDEXED = {"index", "index_put", "index_put_", "_index_put_impl_"}
NO_LAUNCH = {
    "empty",
    "empty_like",
    "new_empty",
    "empty_strided",
    "new_empty_strided",
    "_unsafe_view",
    "unsafe_split",
}
READ_BACK = {
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "equal",
    "is_nonzero",
    "_unique2",
    "bincount",
}
work = Counter()  # by kind and name: "ops" that a GPU would launch, "uploads" and host "waits"


class DeviceTensor(torch.Tensor):
    """As on a GPU, NumPy cannot see into it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        outer = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=DEVICE, **layout
        )
        outer.inner = inner
        return outer

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})

    def __deepcopy__(self, memo):
        twin = DeviceTensor(self.inner.clone()).requires_grad_(self.requires_grad)
        vars(twin).update(vars(self) | {"inner": twin.inner})  # with the mark of a Parameter
        return memo.setdefault(id(self), twin)

    def __repr__(self):
        return f"DeviceTensor({self.inner})"

    @property
    def data(self):
        return DeviceTensor(self.inner.data)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.inner = other.inner

    def data_ptr(self):
        return self.inner.data_ptr()

    def tolist(self):
        work["waits", "tolist"] += 1
        return self.inner.tolist()


def tensors_in(tree):
    return [each for each in _pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


def check_placement(op, args, kwargs):
    """Only copies, indices and single numbers may bring a host tensor to a device's."""
    name = op.overloadpacket.__name__
    if name in COPIES:
        return
    skips_second = name in INDEXED or op is aten.lstm.data  # whose batch sizes are on the host
    operands = tensors_in((args[0], args[2:]) if skips_second else (args, kwargs))
    on_host = [each for each in operands if not isinstance(each, DeviceTensor)]
    target_is_on_host = (
        (name in INDEXED or op._schema.is_mutable) and on_host and on_host[0] is args[0]
    )
    if target_is_on_host or any(each.ndim for each in on_host):
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")


def kinds_of_work(op, args, kwargs):
    name = op.overloadpacket.__name__
    if name in COPIES:
        source = args[name == "copy_"]
        target = args[0].device if name == "copy_" else kwargs.get("device") or source.device
        if target.type == "cpu":
            return ["waits"]
        if not isinstance(source, DeviceTensor):
            is_lazy = kwargs.get("non_blocking") or args[2:] == (True,)
            return ["uploads"] if is_lazy else ["uploads", "waits"]
    indices = tensors_in(args[1]) if name in INDEXED else []
    if name in READ_BACK or any(each.is_cpu or each.dtype is torch.bool for each in indices):
        return ["ops", "waits"]
    return [] if op.is_view or name in NO_LAUNCH else ["ops"]


def unwrapped(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.inner if isinstance(value, DeviceTensor) else value


def dispatch(op, args, kwargs):
    if op.namespace == "ktfast":  # its Python runs on device tensors, as on a GPU
        return op._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)
    check_placement(op, args, kwargs)
    work.update((kind, op.overloadpacket.__name__) for kind in kinds_of_work(op, args, kwargs))
    inner_args, inner_kwargs = _pytree.tree_map(unwrapped, (args, kwargs))
    result = op(*inner_args, **inner_kwargs)
    if torch.device(kwargs.get("device") or DEVICE).type == "cpu":
        return result
    if op._schema.is_mutable:
        given = {id(unwrapped(each)): each for each in tensors_in((args, kwargs))}
        return _pytree.tree_map_only(torch.Tensor, lambda each: given[id(each)], result)
    if not op.is_view:
        return _pytree.tree_map_only(torch.Tensor, DeviceTensor, result)
    # A view is an inference tensor only if its base is one.
    differs = torch.is_inference_mode_enabled() and not args[0].is_inference()
    with torch.inference_mode(False) if differs else nullcontext():
        result = _pytree.tree_map_only(torch.Tensor, DeviceTensor, result)
    return return_and_correct_aliasing(op, args, kwargs, result)


class PackedLstm(torch.autograd.Function):
    """As with cuDNN, a whole packed LSTM is one op forward and one backward."""

    @staticmethod
    def forward(ctx, sizes, settings, *tensors):
        work["ops", "lstm"] += 1
        with torch.enable_grad():
            rows, *others = ctx.inputs = [each.inner.detach().requires_grad_() for each in tensors]
            ctx.outputs = torch.lstm(rows, sizes, others[:2], others[2:], *settings)
        return tuple(DeviceTensor(each.detach()) for each in ctx.outputs)

    @staticmethod
    def backward(ctx, *grads):
        work["ops", "lstm"] += 1
        grads = torch.autograd.grad(ctx.outputs, ctx.inputs, [each.inner for each in grads])
        return None, None, *map(DeviceTensor, grads)


def packed_lstm(rows, sizes, state, weights, *settings):
    return PackedLstm.apply(sizes, settings, rows, *state, *weights)


_library = torch.library.Library("aten", "IMPL")
_FACTORIES = aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step
# CUDA has one kernel for silu_backward, which an unknown device would take in seven parts.
for _op in *_FACTORIES, aten.silu_backward.default:
    _library.impl(_op, lambda *args, op=_op, **kwargs: dispatch(op, args, kwargs), "PrivateUse1")
_library.impl(
    "_copy_from",
    lambda source, target, non_blocking=False: dispatch(
        aten.copy_.default, (target, source, non_blocking), {}
    ),
    "PrivateUse1",
)
_library.impl("lstm.data", packed_lstm, "AutogradPrivateUse1")


class PretendBackend(backends.Backend):
    def empty(self, shape, dtype=torch.float32):
        return DeviceTensor(torch.full(tuple(shape), torch.nan, dtype=dtype))

    def run(self, kernel, *arguments):
        work["ops", kernel] += 1
        super().run(kernel, *arguments)


def install(kernels=backends.cpu_kernels):
    isa = len(backends.instruction_sets()) - 1
    backends._chosen[DEVICE] = PretendBackend(kernels, DEVICE, "pretend", isa)
    backends.has_kernels = lambda device: True
    _foreach_utils._foreach_supported_types.append(DeviceTensor)
    torch.autograd.set_multithreading_enabled(False)
