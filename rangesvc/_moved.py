"""Finds a released module's names in their present homes, because users' pickles name modules."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# A row is never removed. Both names are within `rangesvc`.
_HOMES = {
    "_annotator": ("_runtime.annotator",),
    "_proxy": ("_runtime.proxy",),
    "_service": ("_runtime.service", "_runtime.callbacks"),
    "_steps": ("_runtime.stepping", "_runtime.loops"),
    "_wrapper": ("_runtime.wrapper",),
    "torch._backward": ("torch.backward._scope",),
    "torch._compile_backend": ("torch.compile._backend",),
    "torch._fx": ("torch.compile._fx",),
    "torch._fx_cursor": ("torch.compile._fx_cursor",),
    "torch._inductor": ("torch.compile._inductor",),
    "torch._module_calls": ("torch.modules._calls",),
    "torch._modules": ("torch.modules._annotate",),
    "trace._in_place": ("trace.export",),
    "trace._summary": ("trace.summary._schema",),
    "trace._timeline": ("trace.model._timeline",),
}


class MovedModules:
    """Goes last in `sys.meta_path`, so only an import that would fail reaches it."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, within = name.partition(".")
        if package != "rangesvc" or within not in _HOMES:
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, cls)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        from importlib import import_module

        for home in _HOMES[module.__name__.partition(".")[2]]:
            for name, value in vars(import_module(f"rangesvc.{home}")).items():
                vars(module).setdefault(name, value)
