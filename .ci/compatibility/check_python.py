"""The released Python names and signatures remain, in the sources and in the built package."""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path

import griffe
from common import RELEASE, TODAY, fail_on, run

Member = griffe.Object | griffe.Alias


def load(tree: Path) -> Member:
    return griffe.load("opscope", search_paths=[tree / "bindings/python"], resolve_aliases=True)


def calls(function: griffe.Function) -> Iterator[tuple[list[str], dict[str, None]]]:
    """The arguments of a call by position, of one by keyword, and of one with the fewest."""
    kinds = griffe.ParameterKind

    def names(*chosen: object, all_of_them: bool = True) -> list[str]:
        given = [it for it in function.parameters if all_of_them or it.required]
        return [it.name for it in given if it.kind in chosen and it.name not in ("self", "cls")]

    only, either, keyword = kinds.positional_only, kinds.positional_or_keyword, kinds.keyword_only
    yield names(only, either), dict.fromkeys(names(keyword))
    yield names(only), dict.fromkeys(names(either, keyword))
    yield names(only, either, all_of_them=False), dict.fromkeys(names(keyword, all_of_them=False))


def missing(released: Member, built: object, path: str) -> Iterator[str]:
    """griffe knows the native module only by its stub, so this asks the module itself."""
    for name, member in released.all_members.items():
        # An attribute that `__init__` sets exists only on an instance, and griffe has compared it.
        if not member.is_public or member.labels == {"instance-attribute"}:
            continue
        if not hasattr(built, name):
            yield f"{path}.{name} is not in the built package"
        elif member.is_module or member.is_class:
            yield from missing(member, getattr(built, name), f"{path}.{name}")
        elif member.is_function:
            function = member.final_target if isinstance(member, griffe.Alias) else member
            assert isinstance(function, griffe.Function)
            is_constructor = name in ("__new__", "__init__")
            callee = built if is_constructor else getattr(built, name)
            assert callable(callee)
            receiver = [it.name for it in function.parameters][:1] == [
                "self"
            ] and not is_constructor
            for positional, keywords in calls(function):
                try:
                    inspect.signature(callee).bind(*["self"] * receiver, *positional, **keywords)
                except TypeError as error:
                    yield f"{path}.{name} in the built package: {error}"


released = load(RELEASE)
fail_on([it.explain() for it in griffe.find_breaking_changes(released, load(TODAY))])
print("griffe finds no breaking change")

# These are the options of `bindings/test`, whose build is then used again.
options = ["--no-build-isolation", "--force-reinstall"]
run("pip", "install", *options, TODAY / "bindings/python", MATURIN_PEP517_ARGS="--profile dev")
fail_on(sorted(set(missing(released, importlib.import_module("opscope"), "opscope"))))
print("the built package has each released name, and takes the released arguments")
