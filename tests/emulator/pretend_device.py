"""An accelerator made of CPU tensors, which keeps CUDA's rules about what may meet what.

Importing this takes PyTorch's one spare device type for the whole process. `install` then gives
ktfast kernels there: the CPU's, or the emulator's.
"""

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

    def data_ptr(self):
        return self.inner.data_ptr()

    def tolist(self):
        return self.inner.tolist()


def tensors_in(tree):
    return [each for each in _pytree.tree_leaves(tree) if isinstance(each, torch.Tensor)]


def check_placement(op, args, kwargs):
    """Only copies, indices and single numbers may bring a host tensor to a device's."""
    name = op.overloadpacket.__name__
    if name in COPIES:
        return
    operands = tensors_in((args[0], args[2:]) if name in INDEXED else (args, kwargs))
    on_host = [each for each in operands if not isinstance(each, DeviceTensor)]
    target_is_on_host = (
        (name in INDEXED or op._schema.is_mutable) and on_host and on_host[0] is args[0]
    )
    if target_is_on_host or any(each.ndim for each in on_host):
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")


def unwrapped(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.inner if isinstance(value, DeviceTensor) else value


def dispatch(op, args, kwargs):
    if op.namespace == "ktfast":  # its Python runs on device tensors, as on a GPU
        return op._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)
    check_placement(op, args, kwargs)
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


def lstm_cell(from_input, from_hidden, cell, input_bias, hidden_bias):
    """What nn.LSTM calls on an accelerator without cuDNN."""
    enter, forget, new, leave = (from_input + input_bias + from_hidden + hidden_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell


_library = torch.library.Library("aten", "IMPL")
for _factory in aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step:
    _library.impl(
        _factory, lambda *args, op=_factory, **kwargs: dispatch(op, args, kwargs), "PrivateUse1"
    )
_library.impl(
    "_copy_from",
    lambda source, target, non_blocking=False: dispatch(aten.copy_.default, (target, source), {}),
    "PrivateUse1",
)
_library.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")


class PretendBackend(backends.Backend):
    def empty(self, shape, dtype=torch.float32):
        return DeviceTensor(torch.full(tuple(shape), torch.nan, dtype=dtype))


def install(kernels=backends.cpu_kernels):
    isa = len(backends.instruction_sets()) - 1
    backends._chosen[DEVICE] = PretendBackend(kernels, DEVICE, "pretend", isa)
    backends.has_kernels = lambda device: True
    _foreach_utils._foreach_supported_types.append(DeviceTensor)
    torch.autograd.set_multithreading_enabled(False)
