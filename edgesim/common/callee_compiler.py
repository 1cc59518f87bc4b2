"""A Numba pipeline for callees, which are optimised together with their caller."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _CalleeLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM code of one function, which its callers link, optimise and emit as machine code.

    By default Numba does all three for every function, together with all that the function calls.
    """

    @property
    def codegen(self) -> SimpleNamespace:
        return SimpleNamespace(set_env=lambda *_: None)  # No machine code reads the environment.

    def _optimize_functions(self, ll_module: Any) -> None:
        # The inherited method also builds a pass manager for each declaration.
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                manager, builder = self._codegen._function_pass_manager()
                manager.run(function, builder)

    def finalize(self) -> None:
        self._finalized = True

    @functools.cached_property
    def _modules(self) -> dict[Any, Any]:
        """The LLVM modules of this function and of all that it calls, by library."""
        modules = {self: super()._get_module_for_linking()}
        for library in dict.fromkeys(self._linking_libraries):
            is_callee = isinstance(library, _CalleeLibrary)
            modules |= (
                library._modules if is_callee else {library: library._get_module_for_linking()}
            )
        return modules

    def _get_module_for_linking(self) -> Any:
        own_module, *other_modules = self._modules.values()
        linked_module = own_module.clone()
        for module in other_modules:
            linked_module.link_in(module, preserve=True)
        return linked_module


class _CalleeCompiler(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _CalleeLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def compile_callee[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Return `numba.njit(**options)(function)` for a `function` that only compiled code calls."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast("F", numba.njit(pipeline_class=_CalleeCompiler, **options)(function))
