"""Compiling a kernel's steps to bare LLVM IR.

numba's own `register_jitable` optimises each step and turns it into machine code, and does so again at every level
that calls it. Here that work is left to the kernel, where it is done once.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import lower_builtin, type_callable


class LeanCompiler(compiler.Compiler):
    """Kernels have no closures and no arithmetic on whole arrays, so it does not look for them."""

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [stage for stage in pipeline.passes if stage[0] not in (InlineClosureLikes, NopythonRewrites)]
        return [pipeline]


class KernelLibrary(JITCodeLibrary):
    """It is optimised only as a whole, once its steps are in it."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        """numba would run a first pass that rotates loops. On bare IR, that leaves each `range` a slow counter."""
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization = True, False
        passes = binding.create_pass_builder(self._codegen._tm, options)  # noqa: SLF001
        passes.getModulePassManager().run(self._final_module, passes)


class _BareLibrary(KernelLibrary):
    def add_ir_module(self, module: Any) -> None:
        """A step is inlined always or never. Once the IR is parsed, older versions of llvmlite cannot mark that."""
        for function in module.functions:
            if function.blocks and not function.linkage and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def register_step(function: Callable[..., Any], is_inlined: bool) -> None:
    """Let compiled code call `function`, with positional arguments."""

    @functools.cache
    def compiled(argument_types: tuple[Any, ...]) -> Any:
        flags, target = compiler.Flags(), cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.forceinline = is_inlined
        flags.nrt, flags.error_model = False, "numpy"
        library = _BareLibrary(target.codegen(), function.__qualname__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, argument_types, None, flags, {}, library, LeanCompiler
        )

    def return_type(*argument_types: Any) -> Any:
        return compiled(tuple(map(types.unliteral, argument_types))).signature

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = compiled(signature.args)
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    return_type.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: return_type)
    lower_builtin(function, types.VarArg(types.Any))(generate)
